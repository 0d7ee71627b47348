"""Scores of a method on a benchmark: per scene at full size, then averaged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgestereo.data.benchmarks import Benchmark, Scene
from edgestereo.data.metrics import Errors, mean_errors, measure_errors
from edgestereo.data.sample import StereoSample
from edgestereo.evaluation.sgbm import sgbm_disparity
from edgestereo.formats.arrays import FloatMap
from edgestereo.runtime.estimator import DepthEstimator

Method = Callable[[StereoSample, Scene], FloatMap]


def sgbm_method(sample: StereoSample, scene: Scene) -> FloatMap:
    return sgbm_disparity(sample.left, sample.right, scene.range_px)


def estimator_method(estimator: DepthEstimator) -> Method:
    return lambda sample, _: (
        estimator.estimate(sample.left, sample.right, rectified=True).disparity_px
    )


@dataclass(frozen=True)
class Scores:
    """None where the set has no truth for that region."""

    all: Errors | None
    non_occluded: Errors | None

    @property
    def headline(self) -> Errors | None:
        """Over every pixel that has truth."""
        return self.all or self.non_occluded

    def as_json(self) -> dict[str, Any]:
        return {region: errors and errors._asdict() for region, errors in vars(self).items()}


def mean_scores(per_scene: list[Scores]) -> Scores:
    return Scores(
        mean_errors([each.all for each in per_scene]),
        mean_errors([each.non_occluded for each in per_scene]),
    )


def score_scenes(
    benchmark: Benchmark, method: Method, scene_done: Callable[[], object] = lambda: None
) -> list[Scores]:
    scores = []
    for scene in benchmark.scenes:
        sample = scene.read()
        compared = method(sample, scene), sample.disparity_px, benchmark.protocol.bad_px
        visible = sample.non_occluded
        scores.append(
            Scores(
                measure_errors(*compared) if benchmark.has_occluded_truth else None,
                None if visible is None else measure_errors(*compared, visible),
            )
        )
        scene_done()
    return scores
