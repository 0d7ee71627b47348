"""`edgestereo live`"""

import inspect
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import click

from edgestereo.cli.monitor import Monitor, stop_on_signal
from edgestereo.cli.options import (
    describe_run,
    filter_options,
    json_option,
    model_options,
    pop_filter,
    together,
    view_options,
)
from edgestereo.cli.rig_options import pop_rig, rig_options
from edgestereo.cli.ros import RosCommand
from edgestereo.cli.sinks import SINK_OPTIONS, RunSettings, open_sinks
from edgestereo.cli.stream_options import (
    configurable,
    pop_source_options,
    preview_options,
    source_options,
)
from edgestereo.cli.terminal import logged_build_progress, print_json, say
from edgestereo.errors import InputError
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.sinks.preview import Preview
from edgestereo.runtime.sinks.recording import RecordingSink
from edgestereo.runtime.sources.registry import find_source, has_own_rig


@configurable
@click.command("live", cls=RosCommand)
@source_options
@click.option("--loop", is_flag=True, help="Play a file or folder again and again.")
@preview_options
@together(*SINK_OPTIONS)
@filter_options
@view_options
@rig_options
@model_options
@json_option
def command(
    source: str, right_source: str | None, frames: int | None, as_json: bool, **given: Any
) -> None:
    """Depth from a camera, a stream or a video.

    SOURCE holds both views, or is the left one: 0 or /dev/video0, csi:0, an rtsp:// or http://
    URL, ros:/left/image_raw, gst:PIPELINE, a video file, a ROS bag, a pair folder, or an EuRoC,
    TUM-VI or KITTI sequence. Each option can also be set as EDGESTEREO_ and its name, or in the
    --config file.
    """
    of_views = {key: given[key] for key in ("rectified", "full_fov")}
    rig, depth_filter, reading = pop_rig(given), pop_filter(given), pop_source_options(given)
    viewing = {key: given[key] for key in ("serve", "host", "port", "allow_host", "window")}
    modelling = {
        key: given[key] for key in given.keys() & inspect.signature(DepthEstimator).parameters
    }
    if not (has_rig := bool(rig) or has_own_rig(source)):
        depth_filter.require_no_depth()
    with stop_on_signal() as stop, ExitStack() as held:
        estimator = DepthEstimator(**modelling, rig=rig, progress=logged_build_progress())
        held.enter_context(estimator)
        run = RunSettings(
            depth_filter,
            estimator.card,
            reading["swap"],
            has_rig,
            is_live=find_source(source).live,
            is_service=given["serve"] or given["ros"],
        )
        sinks = [held.enter_context(closing(each)) for each in open_sinks(run, given)]
        preview = Preview(depth_filter)
        sinks += [preview] * (viewing["serve"] or viewing["window"])
        stream = estimator.stream(source, right_source, **of_views, **reading)
        monitor = Monitor(preview, lambda: stream.status_with(sinks), stream=stream)
        with stream, monitor.showing(**viewing):
            stream.looping = given["loop"]
            stream.write_to(sinks, frames, lambda: stop.is_set() or not monitor.update())
            status = stream.status_with(sinks)
    recordings = (each.recording for each in sinks if isinstance(each, RecordingSink))
    recording = next(recordings, None)
    if as_json:
        recorded = {"recorded": recording and recording.added}
        print_json(describe_run(estimator) | asdict(status) | recorded)
    else:
        say(
            f"{status}"
            + (f"; recorded {recording.added} in {recording.folder}" if recording else "")
        )
    if stream.is_stored and not stop.is_set() and 0 < status.frames == status.withheld:
        raise InputError(f"No frame had a distance. {' '.join(status.problems)}")
