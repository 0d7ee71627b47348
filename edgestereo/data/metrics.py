"""Errors of a disparity map, as the KITTI, Middlebury and ETH3D benchmarks define them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import FloatMap, Mask

_D1_PX, _D1_SHARE = 3.0, 0.05
EDGE_REACH_PX, CONFIDENT_SHARE = 3, 0.8
# The gap of Scharstein and Szeliski, IJCV 2002.
_EDGE_GAP_PX = 2.0


class Errors(NamedTuple):
    epe_px: float
    bad_percent: float
    d1_percent: float


def measure_errors(
    estimate_px: FloatMap, gt_disparity_px: FloatMap, bad_px: float, region: Mask | None = None
) -> Errors | None:
    """Over the pixels of `region` whose truth is known; None if there are none."""
    scored = (
        np.isfinite(gt_disparity_px) if region is None else np.isfinite(gt_disparity_px) & region
    )
    if not scored.any():
        return None
    gt_disparity_px = gt_disparity_px[scored].astype(np.float64)
    error_px = np.abs(estimate_px[scored] - gt_disparity_px)
    # Counting the good pixels keeps a NaN estimate from passing as one.
    return Errors(
        epe_px=float(error_px.mean()),
        bad_percent=100 * float(1 - (error_px <= bad_px).mean()),
        d1_percent=100
        * float(1 - (error_px <= np.maximum(_D1_PX, _D1_SHARE * gt_disparity_px)).mean()),
    )


def mean_errors(per_image: Sequence[Errors | None]) -> Errors | None:
    """Each image counts the same, however many known pixels it has."""
    known = [each for each in per_image if each is not None]
    return Errors(*np.mean(known, axis=0).tolist()) if known else None


def near_depth_edges(gt_disparity_px: FloatMap) -> Mask:
    """Pixels with another surface's truth within reach, which needs no dense truth."""
    known = np.isfinite(gt_disparity_px)
    steps = np.arange(-EDGE_REACH_PX, EDGE_REACH_PX + 1)
    disc = (np.hypot(steps, steps[:, None]) <= EDGE_REACH_PX).astype(np.uint8)
    nearest_px = cv2.dilate(np.where(known, gt_disparity_px, -np.inf), disc)
    farthest_px = cv2.erode(np.where(known, gt_disparity_px, np.inf), disc)
    own_px = np.where(known, gt_disparity_px, np.nan)
    return np.asarray(np.maximum(nearest_px - own_px, own_px - farthest_px) > _EDGE_GAP_PX)


def most_confident(confidence: FloatMap, gt_disparity_px: FloatMap) -> Mask:
    """Among the pixels with truth."""
    known = np.isfinite(gt_disparity_px)
    if not known.any():
        return known
    return np.asarray(known & (confidence >= np.quantile(confidence[known], 1 - CONFIDENT_SHARE)))
