"""Errors of a disparity map, as the KITTI, Middlebury and ETH3D benchmarks define them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import FloatMap, Mask

_D1_PX, _D1_SHARE = 3.0, 0.05
EDGE_REACH_PX, CONFIDENT_SHARE = 3, 0.8
_EDGE_GAP_PX = 2.0  # as in Scharstein and Szeliski, IJCV 2002


class Errors(NamedTuple):
    epe_px: float
    bad_percent: float
    d1_percent: float


def measure_errors(
    estimate_px: FloatMap, gt_disparity_px: FloatMap, bad_px: float, region: Mask | None = None
) -> Errors | None:
    """Score the pixels of `region` that have ground truth. Return None if there are none."""
    scored = np.isfinite(gt_disparity_px) & (True if region is None else region)
    if not scored.any():
        return None
    gt_px = gt_disparity_px[scored].astype(np.float64)
    error_px = np.abs(estimate_px[scored] - gt_px)
    # Count the good pixels, so that a NaN estimate counts as bad.
    return Errors(
        epe_px=float(error_px.mean()),
        bad_percent=100 * float(1 - (error_px <= bad_px).mean()),
        d1_percent=100 * float(1 - (error_px <= np.maximum(_D1_PX, _D1_SHARE * gt_px)).mean()),
    )


def mean_errors(per_image: Sequence[Errors | None]) -> Errors | None:
    """Average over images, each with equal weight however many pixels it has scored."""
    known = [each for each in per_image if each is not None]
    return Errors(*np.mean(known, axis=0).tolist()) if known else None


def near_depth_edges(gt_disparity_px: FloatMap) -> Mask:
    """Return the pixels near a jump in the ground truth, which may be sparse."""
    known = np.isfinite(gt_disparity_px)
    steps = np.arange(-EDGE_REACH_PX, EDGE_REACH_PX + 1)
    disc = (np.hypot(steps, steps[:, None]) <= EDGE_REACH_PX).astype(np.uint8)
    nearest_px = cv2.dilate(np.where(known, gt_disparity_px, -np.inf), disc)
    farthest_px = cv2.erode(np.where(known, gt_disparity_px, np.inf), disc)
    own_px = np.where(known, gt_disparity_px, np.nan)
    return np.asarray(np.maximum(nearest_px - own_px, own_px - farthest_px) > _EDGE_GAP_PX)


def most_confident(confidence: FloatMap, gt_disparity_px: FloatMap) -> Mask:
    """Return the most confident `CONFIDENT_SHARE` of the pixels that have ground truth."""
    known = np.isfinite(gt_disparity_px)
    if not known.any():
        return known
    return np.asarray(known & (confidence >= np.quantile(confidence[known], 1 - CONFIDENT_SHARE)))
