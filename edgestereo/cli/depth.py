"""`edgestereo depth`"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import (
    PATH,
    choice,
    describe_run,
    filter_options,
    json_option,
    model_options,
    pop_filter,
    view_options,
)
from edgestereo.cli.rig_options import pop_rig, rig_options
from edgestereo.cli.terminal import BarsOnDemand, counted, print_json, say
from edgestereo.formats.pairs import find_pairs, survey_pairs
from edgestereo.runtime.batch import PairReport, process_pair, refuse_to_overwrite
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.outputs import SUFFIXES, OutputPlan, plan_outputs

log = logging.getLogger(__name__)


@click.command("depth")
@click.argument("left", type=PATH)
@click.argument("right", type=PATH, required=False)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A folder, or one .pfm, .npy, .png or .ply.",
)
@click.option(
    "--save",
    type=choice(*SUFFIXES),
    multiple=True,
    help="What to write; repeatable. [default: all for a folder, disparity for one file]",
)
@click.option(
    "--format",
    "map_format",
    type=choice("pfm", "npy", "png"),
    help="Of a folder's maps. [default: pfm]",
)
@click.option("--swap", is_flag=True, help="The first view is the right camera's.")
@filter_options
@view_options
@rig_options
@model_options
@json_option
def command(
    left: Path,
    right: Path | None,
    output: str,
    save: tuple[str, ...],
    map_format: str | None,
    swap: bool,
    rectified: bool,
    bit_depth: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Disparity, depth and a point cloud from stereo pairs.

    Give two images, two folders, one pair folder, or one image with the views side by side.
    """
    rig, pairs = pop_rig(options), find_pairs(left, right, swap=swap)
    keep = pop_filter(options)
    if rig is None:
        keep.require_no_depth()
    if pairs[0].right is None and left.exists():
        log.info("Reading %s as two views side by side", left)
    with BarsOnDemand() as bars:
        if len(pairs) > 1:
            shared_bit_depth = survey_pairs(
                bars.track(pairs, description="Checking"), rig.for_frame if rig else None
            )
            bit_depth = shared_bit_depth if bit_depth is None else bit_depth
        options |= {"rig": rig, "bit_depth": bit_depth, "progress": bars.report_build}
        with DepthEstimator(**options) as estimator:
            plan = plan_outputs(
                output,
                has_rig=rig is not None,
                has_confidence=estimator.card.architecture["confidence"] is not None,
                kinds=save,
                map_suffix=map_format and f".{map_format}",
                many_pairs=left.is_dir(),
                keep=keep,
            )
            refuse_to_overwrite(
                (path for pair in pairs for path in (pair.left, pair.right) if path),
                (path for pair in pairs for path in plan.paths(pair.name).values()),
            )
            _warn_of_surprises(plan, pairs[0].name, chosen=bool(save))
            reports: list[PairReport] = []
            try:
                for pair in bars.track(pairs, description="Estimating"):
                    reports.append(process_pair(estimator, pair, plan, rectified=rectified))
            finally:
                if 0 < len(reports) < len(pairs):
                    log.warning("Wrote the first %d of %d pairs.", len(reports), len(pairs))
    if as_json:
        print_json(describe_run(estimator) | {"pairs": [each._asdict() for each in reports]})
    else:
        _summarise(reports, plan, has_rig=rig is not None)


def _warn_of_surprises(plan: OutputPlan, pair_name: str, *, chosen: bool) -> None:
    named = plan.target.stem.lower()
    if plan.one_file and not chosen and named in SUFFIXES.keys() - plan.suffixes.keys():
        log.warning(
            "%s gets the %s. For the %s, add --save %s.", plan.target, *plan.suffixes, named, named
        )
    if not plan.one_file:
        others = {k: ends[0] for k, ends in SUFFIXES.items() if k not in plan.suffixes}
        paths = replace(plan, suffixes=others).paths(pair_name).values()
        if older := [str(path) for path in paths if path.exists()]:
            log.warning("Left from an earlier run, and not made again: %s", ", ".join(older))


def _summarise(reports: list[PairReport], plan: OutputPlan, *, has_rig: bool) -> None:
    if nearest_m := max(each.nearest_measurable_m or 0 for each in reports):
        widest = all(each.range_is_whole_width for each in reports)
        advice = "The views share nothing nearer." if widest else "For nearer, give --min-depth-m."
        say(f"Nearest measurable depth: {nearest_m:.2f} m. {advice}")
    if not has_rig and not plan.one_file:
        say("No depth in metres: that needs --calib, or --focal-px and --baseline-m.")
    if plan.many_pairs:
        count = counted(len(reports), "pair")
        say(f"Wrote {', '.join(plan.suffixes)} of {count} to {plan.target}")
    else:
        for kind, path in zip(plan.suffixes, reports[0].files, strict=True):
            say(f"Wrote the {kind} to {path}")
