"""`edgestereo depth`"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import (
    PATH,
    choice,
    describe_run,
    filter_options,
    json_option,
    layout_options,
    model_options,
    pop_filter,
    view_options,
)
from edgestereo.cli.rig_options import pop_rig, rig_options
from edgestereo.cli.terminal import BarsOnDemand, counted, print_json, say
from edgestereo.errors import InputError
from edgestereo.formats.pairs import Layout
from edgestereo.geometry.calibration.pair_folders import has_folder_rig
from edgestereo.runtime.batch import PairReport, estimate_files, estimate_recording
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.sinks.files import KINDS, FileSink, open_file_sink
from edgestereo.runtime.sources.base import SourceOptions
from edgestereo.runtime.sources.images import ImageSource
from edgestereo.runtime.sources.recordings import find_recording

_TITLES = {
    "too_near": "too-near mask",
    "left": "rectified left view",
    "right": "rectified right view",
    "guides": "views with guides",
}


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
    type=choice(*KINDS),
    multiple=True,
    help="What to write; repeatable. "
    "[default: all but rectified for a folder, disparity for one file]",
)
@click.option(
    "--format",
    "map_format",
    type=choice("pfm", "npy", "png"),
    help="Of a folder's maps. [default: pfm]",
)
@layout_options
@click.option("--max-skew-ms", type=float, help="Of a bag's or a sequence's views. [default: 5]")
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
    layout: Layout,
    swap: bool,
    max_skew_ms: float | None,
    rectified: bool | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Disparity, depth and a point cloud from stereo pairs.

    Give two images, two folders, one pair folder, or one MPO file or image with both views. Or
    give a ROS bag, or an EuRoC, TUM-VI or KITTI sequence, which brings its own calibration.
    """
    full_fov = options["full_fov"]  # also for a recording's own rig
    rig, depth_filter = pop_rig(options), pop_filter(options)
    recording = find_recording(str(left))
    if not (has_rig := bool(rig or recording) or has_folder_rig(left)):
        depth_filter.require_no_depth()
    names = [str(each) for each in (left, right) if each]
    reading = SourceOptions(
        layout,
        swap,
        max_skew_ms=max_skew_ms,
        rectified=rectified,
        full_fov=full_fov,
        rig=rig,
        bit_depth=options["bit_depth"],
        needs_rig=True,
    )
    with (
        BarsOnDemand() as bars,
        DepthEstimator(**options, rig=rig, progress=bars.report_build) as estimator,
    ):
        checking = partial(bars.track, description="Checking")
        source = recording(names, reading) if recording else ImageSource(names, reading, checking)
        bars.callback(source.close)
        sink = open_file_sink(
            output,
            has_rig=has_rig,
            kinds=save,
            map_suffix=map_format and f".{map_format}",
            many_pairs=bool(recording) or left.is_dir(),
            depth_filter=depth_filter,
            inputs=list(map(Path, names)),
        )
        track = partial(bars.track, description="Estimating")
        if isinstance(source, ImageSource):
            reports = estimate_files(estimator, source, sink, track)
        else:
            reports = estimate_recording(estimator, source, sink, track)
    if as_json:
        print_json(describe_run(estimator) | {"pairs": [each._asdict() for each in reports]})
    else:
        _summarise(reports, sink, has_rig=has_rig)
    if failed := [each for each in reports if each.problems]:
        cause = " ".join(failed[0].problems)
        which = (
            f"{len(failed)} of {len(reports)} pairs. Pair {failed[0].name}:"
            if len(reports) > 1
            else "this pair."
        )
        raise InputError(f"No distance for {which} {cause}")


def _summarise(reports: list[PairReport], sink: FileSink, *, has_rig: bool) -> None:
    if field_of_view := reports[0].field_of_view:
        say(f"Field of view: {field_of_view}")
    nearest_m = max(each.nearest_measurable_m or 0 for each in reports)
    if nearest_m > (sink.depth_filter.min_depth_m or 0):
        widest = all(each.range_is_whole_width for each in reports)
        advice = "The views share nothing nearer." if widest else "For nearer, give --min-depth-m."
        say(f"Nearest measurable depth: {nearest_m:.2f} m. {advice}")
    if any(each.too_near_share >= 0.005 and not each.problems for each in reports):
        say("Part of the view is too near to measure. The too_near output marks it.")
    if not has_rig and not sink.one_file:
        say("No depth in metres: that needs --calib, or --focal-px and --baseline-m.")
    if sink.many_pairs:
        count = counted(len(reports), "pair")
        say(f"Wrote {', '.join(sink.suffixes)} of {count} to {sink.target}")
    else:
        for kind, path in zip(sink.suffixes, reports[0].files, strict=True):
            say(f"Wrote the {_TITLES.get(kind, kind)} to {path}")
    if sink.saved_rig:
        say(f"Wrote the rectified rig to {sink.rig_path(sink.saved_rig)}")
