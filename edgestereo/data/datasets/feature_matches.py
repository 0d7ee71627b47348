"""Sparse feature matches between two views, against which their ground truth is checked."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.data.sample import StereoSample
from edgestereo.formats.arrays import Array, FloatMap, Image
from edgestereo.formats.pixels import to_grey

# Larger views are shrunk to this. The lengths below are in pixels of the shrunk views.
_MAX_PIXELS = 500_000
_MAX_GAIN, _MAX_FEATURES, _MAX_DISTANCE_RATIO = 8, 3000, 0.7
_PATCH_PX, _MIN_CORRELATION, _CORRELATION_MARGIN = 15, 0.7, 0.1
_NEIGHBOURS, _MAX_ROW_SCATTER_PX = 4, 4
_MIN_SHIFT_PX, _GT_RADIUS_PX, _CELL_PX = 0.3, 3, 16


class Matches(NamedTuple):
    """N matches, in pixels of the full-size views."""

    left_px: Array  # (N, 2) columns and rows
    right_px: Array
    unit_px: float  # the size of a pixel of the shrunk views, which limits the precision

    @property
    def disparity_px(self) -> Array:
        return np.asarray(self.left_px[:, 0] - self.right_px[:, 0])

    @property
    def row_error_px(self) -> Array:
        return np.asarray(np.abs(self.left_px[:, 1] - self.right_px[:, 1]))


def match_views(sample: StereoSample) -> Matches:
    """Match SIFT features in any direction, and keep only the unambiguous matches."""
    unit_px = max(1, math.sqrt(sample.disparity_px.size / _MAX_PIXELS))
    left, right = _prepare(sample.left, unit_px), _prepare(sample.right, unit_px)
    points = _mutual_matches(left, right)
    # Vignetting, dirt and text overlays are at the same place in both views.
    points = points[np.abs(points[:, 0] - points[:, 1]).max(1, initial=0) > _MIN_SHIFT_PX]
    full_px = (points + 0.5) * unit_px - 0.5
    gt_shifts = values_around(sample.disparity_px, full_px[:, 0], unit_px)[:, 1] / unit_px
    reliable = [
        _is_reliable(left, right, point, match, shift)
        for (point, match), shift in zip(points, gt_shifts, strict=True)
    ]
    kept = np.flatnonzero(reliable)
    kept = kept[_agrees_with_neighbours(points[kept])]
    # One match per grid cell, so that one small object cannot outvote the rest of the scene.
    kept = kept[np.unique(points[kept, 0] // _CELL_PX, axis=0, return_index=True)[1]]
    return Matches(full_px[kept, 0], full_px[kept, 1], unit_px)


def values_around(values: FloatMap, points_px: Array, unit_px: float) -> Array:
    """Return (N, 3): the lowest, median and highest known value near each point, or NaN.

    A window is needed because ground truth may be sparse, and features often lie on depth edges.
    """
    radius, found = round(_GT_RADIUS_PX * unit_px), np.full((len(points_px), 3), np.nan)
    for index, (x, y) in enumerate(np.rint(points_px).astype(int).tolist()):
        window = values[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        if len(known := np.sort(window[np.isfinite(window)])):
            found[index] = known[[0, len(known) // 2, -1]]
    return found


def _prepare(view: Image, unit_px: float) -> Array:
    """Shrink a view, and stretch its grey levels, since SIFT finds little in a dark image."""
    grey = cv2.resize(to_grey(view), None, None, 1 / unit_px, 1 / unit_px, cv2.INTER_AREA)
    low, high = np.percentile(grey, (1, 99))
    gain = 255 / max(high - low, 255 / _MAX_GAIN)
    return np.asarray(((grey - low) * gain).clip(0, 255).astype(np.uint8))


def _mutual_matches(left: Array, right: Array) -> Array:
    """Return (N, 2 views, 2) points that pass Lowe's ratio test in both directions."""
    sift, matcher = cv2.SIFT.create(_MAX_FEATURES), cv2.BFMatcher()
    (first, first_codes), (second, second_codes) = (
        sift.detectAndCompute(view, None) for view in (left, right)
    )
    if min(len(first), len(second)) < 2:
        return np.empty((0, 2, 2))
    forward, backward = (
        {
            best.queryIdx: best.trainIdx
            for best, rival in matcher.knnMatch(*codes, k=2)
            if best.distance < _MAX_DISTANCE_RATIO * rival.distance
        }
        for codes in ((first_codes, second_codes), (second_codes, first_codes))
    )
    # SIFT lists a point once for each of its orientations.
    pairs = {(first[i].pt, second[j].pt) for i, j in forward.items() if backward.get(j) == i}
    return np.array(sorted(pairs)).reshape(-1, 2, 2)


def _is_reliable(left: Array, right: Array, point: Array, match: Array, gt_shift: float) -> bool:
    """Check that the patches look alike, and more so than at the ground truth's position.

    On a repeating pattern a wrong match looks as good as the right one, and proves nothing.
    """

    def correlation(at: Array) -> float:
        patches = [
            cv2.getRectSubPix(view, (_PATCH_PX, _PATCH_PX), centre.tolist(), patchType=cv2.CV_32F)
            for view, centre in ((left, point), (right, at))
        ]
        return float(cv2.matchTemplate(patches[0], patches[1], cv2.TM_CCOEFF_NORMED)[0, 0])

    score, expected = correlation(match), point - (gt_shift, 0)
    if 0 <= expected[0] < right.shape[1] and np.abs(expected - match).max() > _GT_RADIUS_PX:
        return score > max(_MIN_CORRELATION, correlation(expected) + _CORRELATION_MARGIN)
    return score > _MIN_CORRELATION


def _agrees_with_neighbours(points: Array) -> Array:
    """Return which matches have about their neighbours' vertical shift, as chance ones do not."""
    if len(points) <= _NEIGHBOURS:
        return np.zeros(len(points), bool)
    shifts = points[:, 0, 1] - points[:, 1, 1]
    distances = np.linalg.norm(points[:, None, 0] - points[:, 0], axis=2)
    nearest = np.argsort(distances, 1, kind="stable")[:, 1 : _NEIGHBOURS + 1]
    return np.asarray(np.median(np.abs(shifts[nearest] - shifts[:, None]), 1) < _MAX_ROW_SCATTER_PX)
