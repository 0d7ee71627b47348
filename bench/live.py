"""Benchmark the live pipeline against calling the estimator directly. Run it with `python -m`."""

import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from timeit import timeit

import click
import cv2
import numpy as np

from edgestereo.bench.mjpeg import MjpegCamera, read_counter
from edgestereo.bench.worker import time_calls
from edgestereo.export.samples import scene_samples
from edgestereo.formats.arrays import Image, Size, parse_size
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.postprocess import infer_depth
from edgestereo.runtime.preprocess import Preprocessor
from edgestereo.runtime.sources.base import StereoFrame
from edgestereo.runtime.validity import PairProcessor, SequenceProcessor

_DISTINCT, _ROUNDS, _FRAMES = 4, 5, 60
_MEMORY_SIZE, _MEMORY_FRAMES = Size(192, 96), 10_000
_CAMERA_SPEED = 2
_MAX_PAIR_CHECKS, _MAX_STREAM_CHECKS = 1.08, 1.03
_MIN_THROUGHPUT, _MAX_LATENCY, _MAX_DRIFT, _MAX_GROWTH = 0.85, 3, 1.25, 1.02


def _frames(size: Size) -> list[Image]:
    return [
        np.hstack([each["left"][0], each["right"][0]]) for each in scene_samples(size, _DISTINCT)
    ]


@contextmanager
def _raw_video(frames: list[Image], count: int) -> Iterator[Path]:
    """Write a temporary video, uncompressed so that it costs little to decode."""
    with tempfile.TemporaryDirectory() as folder:
        path, (height, width, _) = Path(folder, "pairs.y4m"), frames[0].shape
        planes = [cv2.cvtColor(each, cv2.COLOR_RGB2YUV_I420).tobytes() for each in frames]
        with path.open("wb") as file:
            file.write(f"YUV4MPEG2 W{width} H{height} F30:1 Ip C420jpeg\n".encode())
            file.writelines(b"FRAME\n" + planes[index % len(planes)] for index in range(count))
        yield path


def _bare_s(estimator: DepthEstimator, frames: list[Image], count: int) -> float:
    pairs = [[view.copy() for view in np.hsplit(each, 2)] for each in frames]
    calls = [lambda pair=pair: estimator.estimate(*pair) for pair in pairs]
    return fmean(time_calls(calls, 0, count))


def throughput_ratio(estimator: DepthEstimator, frames: list[Image]) -> float:
    ratios = []
    with _raw_video(frames, _FRAMES + 1) as video:
        for _ in range(_ROUNDS):
            bare_s = _bare_s(estimator, frames, _FRAMES)
            with estimator.stream(video) as stream:
                arrived_s = [time.monotonic() for _ in stream]
            ratios.append(bare_s * _FRAMES / (arrived_s[-1] - arrived_s[0]))
    return median(ratios)


def check_costs(estimator: DepthEstimator, frames: list[Image]) -> tuple[float, float]:
    """Return the time of `estimate`, and of a stream's frame, over that with no validity check.

    The steps run in one thread here, so none is hidden behind the network.
    """
    session = estimator.session
    preprocess = Preprocessor(session.model, None, None, None, level_rows=True)
    single, sequence = PairProcessor(preprocess, session), SequenceProcessor(preprocess, session)
    steps: list[Callable[[StereoFrame], object]] = [
        lambda frame: infer_depth(session, preprocess(frame)),
        lambda frame: single.infer(single.prepare(frame)),
        lambda frame: sequence.infer(sequence.prepare(frame)),
    ]
    # A camera's frames are alike, so one scene slides past. The steps take turns on each frame.
    seconds = np.zeros((_ROUNDS, _FRAMES, len(steps)))
    for place in np.ndindex(seconds.shape):
        views = [np.roll(view, place[1], axis=0) for view in np.hsplit(frames[0], 2)]
        frame = StereoFrame(views[0], views[1])
        seconds[place] = timeit(partial(steps[place[2]], frame), number=1)
    unchecked_s, single_s, sequence_s = np.median(seconds, axis=0).sum(0).tolist()
    return single_s / unchecked_s, sequence_s / unchecked_s


def latency_ratios(estimator: DepthEstimator, frames: list[Image]) -> tuple[float, float]:
    """Return the p95 latency in inference times, and the last quarter's over the first's."""
    bare_s = _bare_s(estimator, frames, _FRAMES)
    with (
        closing(MjpegCamera(frames, _CAMERA_SPEED / bare_s)) as camera,
        estimator.stream(camera.url) as stream,
    ):
        steady = islice(stream, 10, 10 + _ROUNDS * _FRAMES)
        ages_s = [time.monotonic() - camera.sent_s[read_counter(each.left)] for each in steady]
    first, *_, last = map(np.median, np.array_split(ages_s, 4))
    return float(np.quantile(ages_s, 0.95) / bare_s), float(last / first)


def memory_growth(estimator: DepthEstimator) -> float:
    """Return the resident memory at the last frame, divided by that at the thousandth."""
    resident_kb = []
    with (
        _raw_video(_frames(_MEMORY_SIZE), _MEMORY_FRAMES) as video,
        estimator.stream(video) as stream,
    ):
        for count, _ in enumerate(stream, 1):
            if count in (_MEMORY_FRAMES // 10, _MEMORY_FRAMES):
                status = Path("/proc/self/status").read_text()
                resident_kb.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]))
    return resident_kb[1] / resident_kb[0]


@click.command()
@click.option("--model", default="zero-rt", show_default=True)
@click.option("--backend", default="auto", show_default=True)
@click.option(
    "--size", default="640x480", show_default=True, help="One view's size, with even sides."
)
def main(model: str, backend: str, size: str) -> None:
    frames = _frames(parse_size(size))
    with DepthEstimator(model, backend=backend) as estimator:
        _bare_s(estimator, frames, _DISTINCT)
        throughput = throughput_ratio(estimator, frames)
        latency, drift = latency_ratios(estimator, frames)
        growth = memory_growth(estimator)
        pair_checks, stream_checks = check_costs(estimator, frames)
    figures = {"throughput": throughput, "latency_p95": latency, "drift": drift, "memory": growth}
    figures |= {"estimate_checks": pair_checks, "stream_checks": stream_checks}
    click.echo(
        json.dumps({"backend": estimator.backend} | {k: round(v, 3) for k, v in figures.items()})
    )
    too_slow = throughput < _MIN_THROUGHPUT or latency > _MAX_LATENCY or drift > _MAX_DRIFT
    too_slow |= pair_checks > _MAX_PAIR_CHECKS or stream_checks > _MAX_STREAM_CHECKS
    if too_slow or growth > _MAX_GROWTH:
        raise click.ClickException("A figure is past its limit. Run again on an idle machine.")


if __name__ == "__main__":
    main()
