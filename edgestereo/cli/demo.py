"""`edgestereo demo`"""

import shlex
import shutil
import statistics
import sys
import timeit
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import PATH, describe_run, json_option, model_options
from edgestereo.cli.terminal import build_progress, print_json, progress_bars, say
from edgestereo.data.datasets.benchmarks import MIDDLEBURY
from edgestereo.data.demo_pair import demo_pair, pair_files
from edgestereo.data.metrics import measure_errors
from edgestereo.formats.arrays import size_of
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.sinks.files import open_file_sink

_TIMED_RUNS = 5


@click.command("demo")
@click.option(
    "-o", "--output", type=PATH, default="demo-output", show_default=True, help="A folder."
)
@model_options
@json_option
def command(output: Path, as_json: bool, **options: Any) -> None:
    """Depth, a picture and a point cloud from a sample pair."""
    description, sample, rig = pair = demo_pair()
    inputs = pair_files(pair, output)
    views = sample.left, sample.right
    with (
        progress_bars() as bars,
        DepthEstimator(**options, rig=rig, progress=build_progress(bars)) as estimator,
    ):
        result = estimator.estimate(*views)
        seconds = timeit.repeat(lambda: estimator.estimate(*views), number=1, repeat=_TIMED_RUNS)
    latency_ms = 1000 * statistics.median(seconds)
    errors = measure_errors(result.disparity_px, sample.disparity_px, MIDDLEBURY.bad_px)
    assert errors is not None, "both sample pairs have truth"
    left, right, calibration = inputs
    sink = open_file_sink(f"{output}/", has_rig=True, inputs=[left])
    files = sink.save("demo", result, inputs)
    if as_json:
        figures = {"pair": description, "size": size_of(sample.left), "latency_ms": latency_ms}
        figures |= errors._asdict() | {"nearest_measurable_m": result.nearest_measurable_m}
        print_json(describe_run(estimator) | figures | {"files": files})
        return
    paths = sink.paths("demo")
    say(f"Pair:    {description}, {size_of(sample.left)}")
    say(f"Time:    {latency_ms:.1f} ms a pair, the median of {_TIMED_RUNS} runs")
    say(
        f"Error:   {errors.epe_px:.2f} px on average; "
        f"{errors.bad_percent:.1f}% of pixels are off by more than {MIDDLEBURY.bad_px} px"
    )
    if result.nearest_measurable_m:
        say(f"Range:   from {result.nearest_measurable_m:.2f} m")
    say(f"Look at: {paths['picture']} and {paths['cloud']}")
    program = "edgestereo" if shutil.which("edgestereo") else sys.argv[0]
    again = [
        program if Path(program).stem == "edgestereo" else "edgestereo",
        "depth",
        left,
        right,
        "--calib",
        calibration,
        "-o",
        output,
    ]
    say(f"Next:    {shlex.join(map(str, again))}")
