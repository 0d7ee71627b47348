"""What an estimate gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgestereo.errors import CalibrationError, InputError
from edgestereo.formats.arrays import Array, FloatMap, Image
from edgestereo.geometry.depth import depth_from_disparity, points_from_depth
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.device_arrays import DeviceArray

DEFAULT_MIN_CONFIDENCE = 0.5


@dataclass(frozen=True, eq=False)
class DepthResult:
    """Maps of the left view, at the size of the input. The arrays are the caller's to keep."""

    disparity_px: FloatMap  # dense, never negative
    confidence: FloatMap | None  # 0 to 1; None for a model that has none
    left: Image
    rig: Rig | None
    max_disparity_px: float | None  # the most that could be measured; None for no limit

    @property
    def nearest_measurable_m(self) -> float | None:
        """None with no rig, or for a model whose range has no limit."""
        if self.rig is None or self.max_disparity_px is None:
            return None
        return self.rig.depth_m_at(self.max_disparity_px)

    @cached_property
    def depth_m(self) -> FloatMap:
        """Metres along the optical axis, NaN where unknown, however low the confidence."""
        return depth_from_disparity(self.disparity_px, self._needed_rig())

    def confident_depth_m(self, min_confidence: float = DEFAULT_MIN_CONFIDENCE) -> FloatMap:
        """Also NaN where the match is doubtful, occluded or too near to measure."""
        if not 0 <= min_confidence <= 1:
            raise InputError(f"The confidence threshold is {min_confidence}. Give 0 to 1.")
        if self.confidence is None:
            return self.depth_m.copy()
        return np.where(self.confidence >= min_confidence, self.depth_m, np.float32(np.nan))

    def points_m(self, min_confidence: float = DEFAULT_MIN_CONFIDENCE) -> Array:
        """(H, W, 3) float32 in the left camera's frame (x right, y down, z forward), or NaN."""
        return points_from_depth(self.confident_depth_m(min_confidence), self._needed_rig())

    def _needed_rig(self) -> Rig:
        if self.rig is None:
            raise CalibrationError(
                "Depth in metres needs a rig. Give the estimator rig=load_rig(path), "
                "or rig=Rig(focal_px=..., baseline_m=...)."
            )
        return self.rig


@dataclass(frozen=True, eq=False)
class DeviceResult:
    """(H, W) float32 maps in the estimator's own GPU memory, valid until its next call.

    They are the network's raw output: at the horizon, disparity can be slightly negative.
    """

    disparity_px: DeviceArray
    confidence: DeviceArray | None
