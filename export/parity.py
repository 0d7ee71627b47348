"""An export is finished when its output has been compared with its source's."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Array

if TYPE_CHECKING:
    from edgestereo.export.graphs import Arrays, Runner

# On the mean gap. Where two matches tie, any rounding flips a few pixels by many px, so the
# largest gap says little.
TOLERANCE_PX = {"fp32": 0.005, "fp16": 0.1, "bf16": 0.3, "int8": 0.3}
_CONFIDENCE_TOLERANCE_PER_PX = 0.2
# Of a descriptor's own length.
RELATIVE_TOLERANCE = {"fp32": 0.001, "fp16": 0.02, "bf16": 0.1, "int8": 0.25}
_REMEDY = "Use a higher precision, or accept the gap with `edgestereo export --tolerance-px`."


def _check_finite(gap: tuple[float, ...], subject: str) -> None:
    if not np.isfinite(gap).all():
        raise ModelError(
            f"{subject} gives values that are not finite. Use fp32, or another checkpoint."
        )


class Gap(NamedTuple):
    mean_px: float
    p99_px: float
    confidence: float = 0.0  # the mean gap in it, or in the too-near map if that is larger

    def __str__(self) -> str:
        return f"{self.mean_px:.2g} px on average, {self.p99_px:.2g} px at the 99th percentile"

    def check(self, tolerance_px: float, subject: str) -> "Gap":
        _check_finite(self, subject)
        if self.mean_px > tolerance_px:
            raise ModelError(
                f"{subject} is off by {self}; the tolerance is {tolerance_px:g} px on average. "
                + _REMEDY
            )
        if self.confidence > tolerance_px * _CONFIDENCE_TOLERANCE_PER_PX:
            raise ModelError(
                f"{subject} changes confidence by {self.confidence:.2g} on average. "
                "Use a higher precision."
            )
        return self


class DescriptorGap(NamedTuple):
    relative: float

    def __str__(self) -> str:
        return f"{self.relative:.2g} of the descriptor's length"

    def check(self, tolerance: float, subject: str) -> "DescriptorGap":
        _check_finite(self, subject)
        if self.relative > tolerance:
            raise ModelError(
                f"{subject} is off by {self}; the tolerance is {tolerance:g}. {_REMEDY}"
            )
        return self


AnyGap = Gap | DescriptorGap


def gap_between(found_px: Array, expected_px: Array) -> Gap:
    with np.errstate(invalid="ignore"):
        gaps_px = np.abs(found_px - expected_px)
        return Gap(float(gaps_px.mean()), float(np.quantile(gaps_px, 0.99)))


def _gap_of(found: Mapping[str, Array], expected: Mapping[str, Array]) -> AnyGap:
    if "descriptor" in expected:
        error = np.linalg.norm(found["descriptor"] - expected["descriptor"])
        return DescriptorGap(float(error / np.linalg.norm(expected["descriptor"])))
    gap = gap_between(found["disparity"], expected["disparity"])
    probabilities = expected.keys() - {"disparity"}
    gaps = (gap_between(found[name], expected[name]).mean_px for name in probabilities)
    # NumPy's maximum keeps a NaN.
    return gap._replace(confidence=float(np.max([0, *gaps])))


def measure_gap(candidate: "Runner", reference: "Runner", samples: Iterable["Arrays"]) -> AnyGap:
    gaps = [_gap_of(candidate(inputs), reference(inputs)) for inputs in samples]
    return type(gaps[0])(*np.mean(gaps, axis=0).tolist())
