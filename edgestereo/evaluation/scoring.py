"""Scores of a method on a benchmark: per scene at full size, then averaged."""

from collections.abc import Callable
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
from edgestereo.data.sample import StereoSample
from edgestereo.evaluation.sgbm import sgbm_disparity
from edgestereo.evaluation.stereo_bm import stereo_bm_disparity
from edgestereo.formats.arrays import FloatMap
from edgestereo.runtime.estimator import DepthEstimator


class Estimate(NamedTuple):
    disparity_px: FloatMap
    confidence: FloatMap | None = None


Method = Callable[[StereoSample, Scene], Estimate]


def sgbm_method(sample: StereoSample, scene: Scene) -> Estimate:
    return Estimate(sgbm_disparity(sample.left, sample.right, scene.range_px))


def stereo_bm_method(sample: StereoSample, scene: Scene) -> Estimate:
    return Estimate(stereo_bm_disparity(sample.left, sample.right, scene.range_px))


def estimator_method(estimator: DepthEstimator) -> Method:
    def estimate(sample: StereoSample, _: Scene) -> Estimate:
        result = estimator.estimate(sample.left, sample.right, rectified=True)
        return Estimate(result.disparity_px, result.confidence)

    return estimate


class Scores(NamedTuple):
    """None where the set has no truth for that region, or the method no confidence."""

    all: Errors | None
    non_occluded: Errors | None
    near_edges: Errors | None
    most_confident: Errors | None

    @property
    def headline(self) -> Errors | None:
        """Over every pixel that has truth."""
        return self.all or self.non_occluded

    def as_json(self) -> dict[str, Any]:
        return {region: errors and errors._asdict() for region, errors in self._asdict().items()}


def mean_scores(per_scene: list[Scores]) -> Scores:
    return Scores(*map(mean_errors, zip(*per_scene, strict=True)))


def score_scenes(
    benchmark: Benchmark, method: Method, scene_done: Callable[[], object] = lambda: None
) -> list[Scores]:
    scores = []
    for scene in benchmark.scenes:
        sample = scene.read()
        (disparity_px, confidence), gt_disparity_px = method(sample, scene), sample.disparity_px
        regions = (
            np.isfinite(gt_disparity_px) if benchmark.has_occluded_truth else None,
            sample.non_occluded,
            near_depth_edges(gt_disparity_px),
            None if confidence is None else most_confident(confidence, gt_disparity_px),
        )
        measure = partial(measure_errors, disparity_px, gt_disparity_px, benchmark.protocol.bad_px)
        scores.append(Scores(*(None if each is None else measure(each) for each in regions)))
        scene_done()
    return scores
