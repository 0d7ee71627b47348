"""`edgestereo eval`"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import (
    PATH,
    describe_run,
    json_option,
    model_options,
)
from edgestereo.cli.rig_options import pop_rig, rig_options
from edgestereo.cli.terminal import (
    build_progress,
    counted,
    print_json,
    print_table,
    progress_bars,
    say,
)
from edgestereo.data.datasets.benchmarks import Benchmark, find_benchmarks
from edgestereo.data.metrics import CONFIDENT_SHARE, EDGE_REACH_PX
from edgestereo.evaluation.scoring import (
    Scores,
    estimator_method,
    mean_scores,
    score_scenes,
    sgbm_method,
)
from edgestereo.runtime.estimator import DepthEstimator

Results = dict[str, list[Scores]]
_REGIONS = {
    "all": "all",
    "non_occluded": "non-occluded",
    "near_edges": f"within {EDGE_REACH_PX} px of an edge",
    "most_confident": f"most confident {CONFIDENT_SHARE:.0%}",
}


@click.command("eval")
@click.argument("dataset_dir", type=PATH)
@click.option("--baseline/--no-baseline", default=True, help="Score OpenCV's SGBM too.")
@model_options
@rig_options
@json_option
def command(dataset_dir: Path, baseline: bool, as_json: bool, **options: Any) -> None:
    """Accuracy on KITTI 2012, KITTI 2015, Middlebury or ETH3D.

    Every set in or under DATASET_DIR is scored.
    """
    benchmarks, rig = find_benchmarks(dataset_dir), pop_rig(options)
    with (
        progress_bars() as bars,
        DepthEstimator(**options, rig=rig, progress=build_progress(bars)) as estimator,
    ):
        methods = {"model": estimator_method(estimator)} | (
            {"sgbm": sgbm_method} if baseline else {}
        )
        total = len(methods) * sum(len(each.scenes) for each in benchmarks)
        advance = partial(bars.advance, bars.add_task("Scoring", total=total))
        results = [
            (each, {name: score_scenes(each, method, advance) for name, method in methods.items()})
            for each in benchmarks
        ]
    if as_json:
        print_json(describe_run(estimator) | {"sets": [_as_json(*each) for each in results]})
        return
    for benchmark, scores in results:
        _print_set(benchmark, scores, {"model": estimator.card.name, "sgbm": "SGBM"})


def _as_json(benchmark: Benchmark, results: Results) -> dict[str, Any]:
    return {
        "name": benchmark.protocol.name,
        "folder": benchmark.folder,
        "bad_px": benchmark.protocol.bad_px,
        **{method: mean_scores(scores).as_json() for method, scores in results.items()},
        "scenes": [
            {"name": scene.name} | {method: each[i].as_json() for method, each in results.items()}
            for i, scene in enumerate(benchmark.scenes)
        ],
    }


def _print_set(benchmark: Benchmark, results: Results, labels: dict[str, str]) -> None:
    rows = []
    for region, pixels in _REGIONS.items():
        for method, scores in results.items():
            if errors := getattr(mean_scores(scores), region):
                rows.append([labels[method], pixels, *(f"{value:.2f}" for value in errors)])
    protocol = benchmark.protocol
    only = "" if benchmark.has_occluded_truth else " (its truth has no occluded pixels)"
    print_table(
        f"{protocol.name}: {counted(len(benchmark.scenes), 'pair')} in {benchmark.folder}{only}",
        ["Method", "Pixels", "EPE px", f"bad >{protocol.bad_px:g} px %", "D1 %"],
        rows,
        text_columns=2,
    )
    say("")
