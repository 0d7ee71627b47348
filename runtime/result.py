"""The result of an estimate, and the filter that decides which of its pixels are used."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgestereo.errors import CalibrationError, InputError
from edgestereo.formats.arrays import Array, FloatMap, Image, Mask
from edgestereo.geometry.depth import depth_from_disparity, points_from_depth
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.device_arrays import DeviceArray

DEFAULT_MIN_CONFIDENCE = 0.5
_DOUBTFUL_BELOW_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class DepthResult:
    """Maps of the left view, at the size of the input. The arrays are the caller's to keep."""

    disparity_px: FloatMap  # dense, never negative
    confidence: FloatMap | None  # 0 to 1; None for a model that has none
    too_near: Mask  # nearer than the range; all False for a model that cannot tell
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
        """Metres along the optical axis, however low the confidence. NaN if unknown or too near."""
        depth_m = depth_from_disparity(self.disparity_px, self._needed_rig())
        depth_m[self.too_near] = np.nan
        return depth_m

    def confident_depth_m(self, min_confidence: float = DEFAULT_MIN_CONFIDENCE) -> FloatMap:
        """Also NaN where the match is doubtful, occluded or too near to measure."""
        return DepthFilter(min_confidence).depth_m(self)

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
class DepthFrame(DepthResult):
    """A result from a stream."""

    timestamp_ns: int  # of the capture, since the epoch; in a video, since its start
    latency_ms: float  # from capture to depth
    processing_ms: float = 0.0  # the part of that spent on this frame, and not in waiting
    name: str = ""  # of a pair of files
    frame_id: str = ""  # a ROS source's coordinate frame
    warning: str | None = None


def confident_share(result: DepthResult) -> float | None:
    confidence = result.confidence
    return None if confidence is None else float(np.mean(confidence >= DEFAULT_MIN_CONFIDENCE))


def low_confidence_warning(result: DepthResult) -> str | None:
    if (share := confident_share(result)) is None or share >= _DOUBTFUL_BELOW_SHARE:
        return None
    return (
        f"Only {share:.0%} of the view matched with confidence. Check that these are the two views "
        "of a stereo camera, rectified and in order, and that the scene is not too near."
    )


@dataclass(frozen=True)
class DepthFilter:
    """Which pixels reach an output."""

    min_confidence: float = DEFAULT_MIN_CONFIDENCE
    min_depth_m: float | None = None
    max_depth_m: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"The confidence threshold is {self.min_confidence}. Give 0 to 1.")
        if self.max_depth_m is not None and not (self.min_depth_m or 0) < self.max_depth_m:
            raise InputError("No depth is in that range. Give a larger --max-depth-m.")

    def require_no_depth(self) -> None:
        if self.min_depth_m or self.max_depth_m:
            raise CalibrationError("A depth in metres needs a rig. Give --calib.")

    def mask(self, result: DepthResult) -> Mask:
        kept = np.ones(result.disparity_px.shape, bool)
        if result.confidence is not None:
            kept &= result.confidence >= self.min_confidence
        if result.rig:
            depth_m = result.depth_m
            kept &= (depth_m >= (self.min_depth_m or 0)) & (depth_m <= (self.max_depth_m or np.inf))
        return kept

    def depth_m(self, result: DepthResult) -> FloatMap:
        return np.where(self.mask(result), result.depth_m, np.float32(np.nan))


@dataclass(frozen=True, eq=False)
class DeviceResult:
    """(H, W) float32 maps in the estimator's own GPU memory, valid until its next call.

    They are the network's raw output: at the horizon, disparity can be slightly negative.
    """

    disparity_px: DeviceArray
    confidence: DeviceArray | None
    too_near: DeviceArray | None  # a probability: above 0.5 is too near
