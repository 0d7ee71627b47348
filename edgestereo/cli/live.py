"""`edgestereo live`"""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import (
    PATH,
    FiniteRange,
    choice,
    describe_run,
    filter_options,
    json_option,
    model_options,
    pop_filter,
    view_options,
)
from edgestereo.cli.rig_options import pop_rig, rig_options
from edgestereo.cli.terminal import logged_build_progress, print_json, say
from edgestereo.cli.watching import (
    Watcher,
    configurable,
    pop_source_options,
    preview_options,
    source_options,
    stop_signals,
)
from edgestereo.errors import CalibrationError
from edgestereo.formats.recording import RecordingFullError
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.live.preview import Preview
from edgestereo.runtime.live.recorder import Recorder
from edgestereo.runtime.live.ros_output import DEFAULT_FRAME, NEEDS_RIG, RosOutput

log = logging.getLogger(__name__)


@configurable
@click.command("live")
@source_options
@preview_options
@click.option("--record", type=PATH, metavar="DIR", help="Save a 16-bit PNG of each frame.")
@click.option("--record-max-mb", type=FiniteRange(0, min_open=True), help="Stop recording there.")
@click.option("--ros", is_flag=True, help="Publish to ROS 2.")
@click.option("--ros-namespace", default="/edgestereo", show_default=True)
@click.option("--ros-frame", help=f"[default: a ROS source's, or {DEFAULT_FRAME}]")
@click.option("--ros-qos", type=choice("reliable", "sensor"), default="reliable", show_default=True)
@filter_options
@view_options
@rig_options
@model_options
@json_option
def command(
    source: str,
    right_source: str | None,
    frames: int | None,
    record: Path | None,
    record_max_mb: float | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Depth from a camera, a stream or a video.

    SOURCE holds both views, or is the left one: 0 or /dev/video0, csi:0, an rtsp:// or http://
    URL, ros:/left/image_raw, gst:PIPELINE, a video file or a pair folder. Each option can also be
    set as EDGESTEREO_ and its name, or in the --config file.
    """
    rig, keep, reading = pop_rig(given), pop_filter(given), pop_source_options(given)
    reading["rectified"] = given.pop("rectified")
    viewing = {key: given.pop(key) for key in ("serve", "host", "port", "window")}
    ros = {key: given.pop(key) for key in list(given) if key.startswith("ros")}
    if rig is None and not (source.startswith("ros:") and right_source):
        keep.require_no_depth()
        if ros["ros"]:
            raise CalibrationError(NEEDS_RIG)
    if record_max_mb and not record:
        log.warning("--record-max-mb does nothing without --record.")
    count, preview = 0, Preview()
    with stop_signals() as stop, ExitStack() as held:
        estimator = DepthEstimator(**given, rig=rig, progress=logged_build_progress())
        held.enter_context(estimator)
        recorder = publisher = None
        if record:
            name, swap = estimator.card.name, reading["swap"]
            recorder = Recorder(record, keep, name, record_max_mb, swap=swap)
            held.enter_context(closing(recorder))
        if ros["ros"]:
            publisher = RosOutput(keep, ros["ros_namespace"], reliable=ros["ros_qos"] == "reliable")
            held.enter_context(closing(publisher))
        stream = held.enter_context(estimator.stream(source, right_source, **reading))
        watcher = Watcher(held, viewing, preview, lambda: stream.status, keep)
        recording, has_viewers = recorder, bool(publisher or viewing["serve"] or viewing["window"])
        with suppress(EOFError):
            while count != frames and not stop.is_set() and watcher.update():
                if (frame := stream.poll()) is None:
                    continue
                if not count and frame.nearest_measurable_m:
                    log.info("Nearest measurable depth: %.2f m", frame.nearest_measurable_m)
                count += 1
                preview.show_depth(frame, keep)
                if publisher:
                    publisher.write(frame, ros["ros_frame"] or frame.frame_id or DEFAULT_FRAME)
                try:
                    if recording:
                        recording.write(frame)
                except RecordingFullError as full:
                    log.warning("%s Recording has stopped.", full)
                    recording = None
                    if not has_viewers:
                        break
        status = replace(stream.status, frames=count)
    recorded = recorder.recording.added if recorder else None
    if as_json:
        print_json(describe_run(estimator) | asdict(status) | {"recorded": recorded})
    else:
        say(f"{status}" + (f"; recorded {recorded} in {record}" if recorder else ""))
