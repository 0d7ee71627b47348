"""Measuring and removing the drift of a rig's right camera since its calibration.

Half a row is enough to pull every match on a near-horizontal edge sideways, and a network that
searches only along rows cannot undo that.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image, Size, size_of

# OpenCV resamples at this many places between two pixels.
SUBPIXEL_STEPS = 32
_INLIER_PX = 0.7
# The rolls that are tried, as the offset that each adds at the view's sides.
_ROLL_OFFSETS_PX = np.arange(-24, 24.1, 0.5)
# Small errors of calibration can look like a roll, so one must explain many more matches.
_MIN_ROLL_POINTS, _ROLL_ADVANTAGE = 10, 1.5


class Drift(NamedTuple):
    """How the right view has moved: down by `offset_px`, and clockwise about its centre."""

    offset_px: float = 0.0
    roll_rad: float = 0.0

    def plus(self, other: "Drift") -> "Drift":
        return Drift(self.offset_px + other.offset_px, self.roll_rad + other.roll_rad)

    def largest_px(self, size: Size) -> float:
        """Return the vertical offset at the worse side of a view."""
        return abs(self.offset_px) + abs(self.roll_rad) * size.width / 2

    def matrix(self, size: Size) -> Array:
        """Return the 2x3 map from a pixel of the corrected view to the drifted view."""
        centre_px = (size.width - 1) / 2, (size.height - 1) / 2
        matrix = cv2.getRotationMatrix2D(centre_px, -math.degrees(self.roll_rad), 1)
        matrix[1, 2] += self.offset_px
        return matrix


NO_DRIFT = Drift()


def fit_drift(columns_px: Array, offsets_px: Array, size: Size) -> tuple[Drift, int]:
    """Fit a drift to the vertical offsets of matches. Also return how many agree with it.

    Args:
        columns_px: (N,) x of each match in the right view.
        offsets_px: (N,) how much lower it is there than in the left view.
    """
    offset_px = float(np.median(offsets_px))
    agreeing = int(np.sum(np.abs(offsets_px - offset_px) < _INLIER_PX))
    if len(offsets_px) >= (needed := max(_MIN_ROLL_POINTS, _ROLL_ADVANTAGE * agreeing)):
        across = columns_px / (size.width / 2) - 1
        unrolled_px = offsets_px - _ROLL_OFFSETS_PX[:, None] * across
        errors_px = np.abs(unrolled_px - np.median(unrolled_px, axis=1, keepdims=True))
        inliers = errors_px[np.minimum(errors_px, _INLIER_PX).sum(1).argmin()] < _INLIER_PX
        if inliers.sum() >= needed:
            roll_px, offset_px = np.polyfit(across[inliers], offsets_px[inliers], 1).tolist()
            return Drift(offset_px, roll_px / (size.width / 2)), int(inliers.sum())
    return Drift(offset_px), agreeing


def undo_drift(view: Image, drift: Drift) -> Image:
    """Resample a right view onto the left one's rows. A linear blend would blur only this view."""
    size, border = size_of(view), cv2.BORDER_REPLICATE
    if drift.roll_rad:
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(view, drift.matrix(size), size, None, flags, border)
    # Lanczos weights along columns are several times faster than a general warp.
    above = math.floor(drift.offset_px) - 1
    distances_px = np.arange(min(above, 0), max(above + 4, 1)) - drift.offset_px
    weights = np.sinc(distances_px) * np.sinc(distances_px / 2) * (np.abs(distances_px) < 2)
    kernel, anchor = (weights / weights.sum())[:, None], (0, -min(above, 0))
    return np.asarray(cv2.filter2D(view, -1, kernel, anchor=anchor, borderType=border))


def drift_warp(drift: Drift, size: Size) -> tuple[Array, Array]:
    """Return `undo_drift` as numbers, for a GPU.

    Returns:
        The float32 2x3 map to the drifted view, and (2, SUBPIXEL_STEPS, 4) weights: for x and y,
        and for each place between two pixels, those of the four pixels around it.
    """
    taps, matrix = np.arange(-1, 3), drift.matrix(size)
    d = np.abs(taps - np.arange(SUBPIXEL_STEPS)[:, None] / SUBPIXEL_STEPS)
    # OpenCV's cubic kernel, whose parameter is -0.75.
    cubic = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    kernels = np.stack([cubic, cubic])
    if not drift.roll_rad:
        matrix[1, 2], part_px = divmod(drift.offset_px, 1)
        lanczos = np.sinc(taps - part_px) * np.sinc((taps - part_px) / 2)
        kernels[1] = lanczos / lanczos.sum()
    return matrix.astype(np.float32), kernels.astype(np.float32)
