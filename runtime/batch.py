"""Depth for image files and recordings, by the same pipeline as a camera's, with files as sink."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from edgestereo.formats.arrays import Size, size_of
from edgestereo.formats.files import refuse_to_overwrite
from edgestereo.geometry.field_of_view import FieldOfView
from edgestereo.runtime.camera_faults import CameraFaults, sample_views
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.margins import valid_share
from edgestereo.runtime.result import DepthFrame, DepthResult
from edgestereo.runtime.sinks.files import FileSink
from edgestereo.runtime.sources.images import ImageSource, Track
from edgestereo.runtime.sources.stamped import StampedSource

log = logging.getLogger(__name__)

_LOW_CONFIDENT_SHARE, _LOW_MATCHED_SHARE = 0.1, 0.3


class PairReport(NamedTuple):
    name: str
    size: Size
    seconds: float
    nearest_measurable_m: float | None
    range_is_whole_width: bool
    field_of_view: FieldOfView | None
    confident_share: float
    too_near_share: float
    problems: tuple[str, ...]
    warning: str | None
    files: list[Path]


def estimate_files(
    estimator: DepthEstimator, source: ImageSource, sink: FileSink, track: Track = iter
) -> list[PairReport]:
    """Write the outputs of every pair. An output that would replace an input is refused first."""
    pairs, reports = source.pairs, list[PairReport]()
    refuse_to_overwrite(
        (path for pair in pairs for path in (pair.left, pair.right) if path),
        (path for pair in pairs for path in sink.paths(pair.name).values()),
    )
    if older := sink.files_of_earlier_runs(pairs[0].name):
        log.warning("Left from an earlier run, and not made again: %s", ", ".join(older))
    try:
        with estimator.open_stream(source) as stream:
            for pair, frame in zip(track(pairs), stream, strict=True):
                sink.write(frame)
                reports.append(report := _report(frame, sink))
                if report.warning and (len(pairs) > 1 or not frame.problems):
                    log.warning("%s: %s", pair.left, report.warning)
    finally:
        if 0 < len(reports) < len(pairs):
            log.warning("Wrote the first %d of %d pairs.", len(reports), len(pairs))
    return reports


def estimate_recording(
    estimator: DepthEstimator,
    source: StampedSource,
    sink: FileSink,
    track: Callable[[Sequence[int]], Iterable[int]] = iter,
) -> list[PairReport]:
    """Write the outputs of every frame of a bag or a sequence."""
    reports: list[PairReport] = []
    with estimator.open_stream(source) as stream:
        progress = iter(track(range(source.expected_frames)))
        for frame in stream:
            next(progress, None)
            if not reports and (older := sink.files_of_earlier_runs(frame.name)):
                log.warning("Left from an earlier run, and not made again: %s", ", ".join(older))
            sink.write(frame)
            reports.append(report := _report(frame, sink))
            if frame.problems and (len(reports) == 1 or frame.problems != reports[-2].problems):
                log.warning("From %s: %s", frame.name, report.warning)
        for warning in stream.status.warnings:
            log.warning("%s", warning)
    return reports


def _report(frame: DepthFrame, sink: FileSink) -> PairReport:
    size = size_of(frame.left)
    along_px = size.height if frame.rig and frame.rig.is_vertical else size.width
    return PairReport(
        frame.name,
        size,
        frame.processing_ms / 1000,
        frame.nearest_measurable_m,
        (frame.max_disparity_px or along_px) >= along_px,
        frame.rig.field_of_view() if frame.rig else None,
        frame.confident_share,
        float(sink.depth_filter.regions(frame).too_near.mean()),
        frame.problems,
        " ".join(frame.problems) or _low_confidence_warning(frame),
        list(sink.paths(frame.name).values()),
    )


def _low_confidence_warning(result: DepthResult) -> str | None:
    share, valid = result.confident_share, valid_share(result.rig)
    matched_share = share + result.too_near.mean()
    # Views that do not belong together are often marked too near, so that alone explains nothing.
    if share >= _LOW_CONFIDENT_SHARE * valid and matched_share >= _LOW_MATCHED_SHARE * valid:
        return None
    # In a first frame, the only fault that can be found is a black or blank view.
    faults = CameraFaults().find(sample_views([result.left, result.right]), timestamp_ns=0)
    advice = " ".join(faults) or (
        "Check that these are the two views of a stereo camera, in order and of one instant, and "
        "that the scene has light and texture and is not all too near."
    )
    return f"Only {share:.0%} of the view has a distance. {advice}"
