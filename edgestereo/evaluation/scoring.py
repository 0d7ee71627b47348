"""A stereo method's errors on a benchmark: for each scene at full size, and their mean."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from edgestereo.data.datasets.benchmarks import Benchmark, Scene
from edgestereo.data.metrics import (
    Errors,
    mean_errors,
    measure_errors,
    most_confident,
    near_depth_edges,
)
from edgestereo.evaluation.opencv_matchers import OPENCV_MATCHERS, OpenCvMatcher
from edgestereo.formats.arrays import FloatMap, Image
from edgestereo.runtime.estimator import DepthEstimator

# Maps two views and the scene's disparity range to disparity in pixels and, if any, confidence.
StereoMethod = Callable[[Image, Image, int], tuple[FloatMap, FloatMap | None]]
# Wraps the scenes, to show progress.
Tracker = Callable[[Sequence[Scene]], Iterable[Scene]]


def opencv_method(matcher: OpenCvMatcher) -> StereoMethod:
    return lambda left, right, range_px: (matcher.disparity(left, right, range_px), None)


sgbm_method = opencv_method(OPENCV_MATCHERS["sgbm"])


def estimator_method(estimator: DepthEstimator) -> StereoMethod:
    def estimate(left: Image, right: Image, _: int) -> tuple[FloatMap, FloatMap | None]:
        result = estimator.estimate(left, right, rectified=True)
        return result.disparity_px, result.confidence

    return estimate


class Scores(NamedTuple):
    """Errors by region. One is None where it needs ground truth or confidence that is missing."""

    all: Errors | None
    non_occluded: Errors | None
    near_edges: Errors | None
    most_confident: Errors | None

    @property
    def headline(self) -> Errors | None:
        """The errors over every pixel that has ground truth."""
        return self.all or self.non_occluded

    def as_json(self) -> dict[str, Any]:
        return {region: errors and errors._asdict() for region, errors in self._asdict().items()}


def mean_scores(per_scene: list[Scores]) -> Scores:
    return Scores(*map(mean_errors, zip(*per_scene, strict=True)))


def score_scenes(benchmark: Benchmark, method: StereoMethod, track: Tracker = iter) -> list[Scores]:
    scores = []
    for scene in track(benchmark.scenes):
        sample = scene.read()
        disparity_px, confidence = method(sample.left, sample.right, scene.range_px)
        gt_disparity_px = sample.disparity_px
        regions = (
            np.isfinite(gt_disparity_px) if benchmark.has_occluded_truth else None,
            sample.non_occluded,
            near_depth_edges(gt_disparity_px),
            None if confidence is None else most_confident(confidence, gt_disparity_px),
        )
        measure = partial(measure_errors, disparity_px, gt_disparity_px, benchmark.protocol.bad_px)
        scores.append(Scores(*(None if each is None else measure(each) for each in regions)))
    return scores


class Evaluation(NamedTuple):
    benchmark: Benchmark
    scores: dict[str, list[Scores]]  # for each scene, under "model" and "sgbm"

    def as_json(self) -> dict[str, Any]:
        benchmark, scores = self.benchmark, self.scores.items()
        return {
            "name": benchmark.protocol.name,
            "folder": benchmark.folder,
            "bad_px": benchmark.protocol.bad_px,
            **{method: mean_scores(each).as_json() for method, each in scores},
            "scenes": [
                {"name": scene.name} | {method: each[i].as_json() for method, each in scores}
                for i, scene in enumerate(benchmark.scenes)
            ],
        }


def evaluate(
    benchmark: Benchmark, estimator: DepthEstimator, baseline: bool, track: Tracker = iter
) -> Evaluation:
    """Score the estimator on every scene, and with `baseline` OpenCV's SGBM too."""
    methods = {"model": estimator_method(estimator)} | ({"sgbm": sgbm_method} if baseline else {})
    scores = {name: score_scenes(benchmark, method, track) for name, method in methods.items()}
    return Evaluation(benchmark, scores)
