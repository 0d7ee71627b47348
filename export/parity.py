"""The parity error: how far the outputs of an export or a back end are from the source's."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from edgestereo.errors import ModelError
from edgestereo.export.graphs import Arrays, Runner
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model

# On the mean error. Where two matches tie, any rounding flips a few pixels by many px, so the
# largest error says little.
TOLERANCE_PX = {"fp32": 0.005, "fp16": 0.1, "bf16": 0.3, "int8": 0.3}
RELATIVE_TOLERANCE = {"fp32": 0.001, "fp16": 0.02, "bf16": 0.1, "int8": 0.25}  # of a descriptor
_CONFIDENCE_TOLERANCE_PER_PX = 0.2


class DisparityParity(NamedTuple):
    mean_px: float
    p99_px: float
    confidence: float = 0.0  # the mean error of the confidence or too-near map, whichever is larger

    def __str__(self) -> str:
        return f"{self.mean_px:.2g} px on average, {self.p99_px:.2g} px at the 99th percentile"


class DescriptorParity(NamedTuple):
    relative: float

    def __str__(self) -> str:
        return f"{self.relative:.2g} of the descriptor's length"


Parity = DisparityParity | DescriptorParity


def default_tolerance(model: Model, precision: str) -> float:
    """Return the limit of the error. Random weights have none: any rounding moves their matches."""
    tolerances = TOLERANCE_PX if model.card.task == "depth" else RELATIVE_TOLERANCE
    return tolerances[precision] if model.trained else math.inf


def check_parity(parity: Parity, tolerance: float, subject: str) -> None:
    """Raise a ModelError if the error is past the tolerance, or is not finite."""
    if not np.isfinite(parity).all():
        raise ModelError(f"{subject} gives values that are not finite. Use fp32, or another model.")
    is_depth = isinstance(parity, DisparityParity)
    if parity[0] > tolerance:
        raise ModelError(
            f"{subject} is off by {parity}; the tolerance is {tolerance:g}{' px' * is_depth}. "
            "Use a higher precision, or accept the error with `edgestereo export --tolerance-px`."
        )
    if is_depth and parity[-1] > tolerance * _CONFIDENCE_TOLERANCE_PER_PX:
        raise ModelError(
            f"{subject} changes confidence by {parity[-1]:.2g} on average. Use a higher precision."
        )


def compare_maps(found: Array, expected: Array) -> DisparityParity:
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - expected)
        return DisparityParity(float(errors.mean()), float(np.quantile(errors, 0.99)))


def _compare(found: Mapping[str, Array], expected: Mapping[str, Array]) -> Parity:
    if "descriptor" in expected:
        error = np.linalg.norm(found["descriptor"] - expected["descriptor"])
        return DescriptorParity(float(error / np.linalg.norm(expected["descriptor"])))
    errors = {name: compare_maps(found[name], expected[name]) for name in expected}
    disparity = errors.pop("disparity")
    # NumPy's maximum keeps a NaN.
    return disparity._replace(confidence=float(np.max([0, *(e.mean_px for e in errors.values())])))


def measure_parity(candidate: Runner, reference: Runner, samples: Iterable[Arrays]) -> Parity:
    """Return the error of `candidate` against `reference`, averaged over the samples."""
    errors = [_compare(candidate(inputs), reference(inputs)) for inputs in samples]
    return type(errors[0])(*np.mean(errors, axis=0).tolist())
