"""Checking that two views are a rectified pair in the right order, from a few matched patches."""

from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image, size_of
from edgestereo.formats.pixels import to_grey
from edgestereo.geometry.sparse_matching import (
    match_both_ways,
    match_patches,
    refine_shifts,
    textured_points,
)
from edgestereo.geometry.vertical_alignment import Drift, fit_drift

SWAPPED = "The views look swapped. Give the left camera's view first, or turn --swap on or off."
SAME_PICTURE = "The two views are one picture. Give the other camera's view too."
UNRECTIFIED = (
    "The views look unrectified: their rows do not line up. Give the cameras' calibration or "
    "calibrate again, and check that the views are not swapped or rectified twice."
)
_CELLS, _DENSE_CELLS = (8, 5), (14, 9)
# At half size. Most pairs are settled by the first, narrower search.
_REACH_X_PX, _REACHES_Y_PX = 96, (1, 3)
_USUAL_DRIFT_PX, _CONFIRMING_REACH_PX = 0.6, (96, 24)
# At a quarter of the size, for pairs that match nowhere near their own rows.
_WIDE_REACH_PX, _MIN_WIDE_MATCHES = (64, 24), 4
_MIN_MATCHES, _CONCLUSIVE_SHARE, _MAJORITY = 6, 0.25, 0.75
_MIN_DISPARITY_PX, _SAME_PLACE_PX = 1.0, 0.25


class ViewCheck(NamedTuple):
    """With neither field set, the views show too little to tell."""

    problem: str | None = None
    drift: Drift | None = None


class Pyramid(NamedTuple):
    """All that the check reads of a view: its grey levels, and their `cv2.pyrDown`."""

    grey: Array
    half: Array


def pyramid(view: Image | Pyramid) -> Pyramid:
    return view if isinstance(view, Pyramid) else Pyramid(grey := to_grey(view), cv2.pyrDown(grey))


def check_views(left: Image | Pyramid, right: Image | Pyramid) -> ViewCheck:
    """Look for swapped, identical or unrectified views, and measure the right view's drift."""
    greys, halves = map(list, zip(pyramid(left), pyramid(right), strict=True))
    size = size_of(greys[0])
    if len(points := textured_points(halves[0], _CELLS)) < _MIN_MATCHES:
        return ViewCheck()
    if np.array_equal(halves[0], halves[1]):
        return ViewCheck(SAME_PICTURE)
    for reach_y_px in _REACHES_Y_PX:
        matched, shifts_px = match_patches(halves[0], halves[1], points, _REACH_X_PX, reach_y_px)
        found, agreeing = _explain(greys, matched, shifts_px)
        needed = max(_CONCLUSIVE_SHARE * len(points), _MAJORITY * len(matched))
        if found.drift and agreeing >= needed and found.drift.largest_px(size) < 2 * reach_y_px:
            break
    if found.drift and not found.problem and found.drift.largest_px(size) < _USUAL_DRIFT_PX:
        return found
    # On a repeating pattern, the rival of a false match may lie just outside the rows searched.
    candidates = [matched, textured_points(halves[0], _DENSE_CELLS)] if found.drift else [matched]
    for points in candidates:
        matched, shifts_px = match_both_ways(halves[0], halves[1], points, *_CONFIRMING_REACH_PX)
        if (found := _explain(greys, matched, shifts_px)[0]).drift:
            return found
    # Many sure matches that no drift explains come from lens distortion that was left in.
    scattered = len(matched) >= 2 * _MIN_MATCHES and np.median(np.abs(shifts_px[:, 1])) >= 1
    return ViewCheck(UNRECTIFIED if scattered or _rows_differ(halves) else None)


def _explain(greys: list[Array], points: Array, shifts_px: Array) -> tuple[ViewCheck, int]:
    """Return what matches at half size show, and how many of them agree with it."""
    if len(points) < _MIN_MATCHES:
        return ViewCheck(), 0
    shifts_px = refine_shifts(greys[0], greys[1], 2 * points, 2 * shifts_px)
    columns_px = 2 * points[:, 0] + shifts_px[:, 0]
    drift, agreeing = fit_drift(columns_px, shifts_px[:, 1], size_of(greys[0]))
    if agreeing < max(_MIN_MATCHES, len(points) / 2):
        return ViewCheck(), agreeing
    return ViewCheck(_order_problem(shifts_px), drift), agreeing


def _rows_differ(halves: list[Array]) -> bool:
    """Return whether the patches that match anywhere mostly do so far from their own row."""
    left, right = map(cv2.pyrDown, halves)
    points = textured_points(left, _DENSE_CELLS)
    offsets_px = match_both_ways(left, right, points, *_WIDE_REACH_PX)[1][:, 1]
    off_row, on_row = offsets_px[np.abs(offsets_px) > 1], np.sum(offsets_px == 0)
    if len(off_row) < max(_MIN_WIDE_MATCHES, _MAJORITY * (len(off_row) + on_row)):
        return False
    # Chance matches scatter over all rows. True ones have about the same offset.
    alike = np.sum(np.abs(off_row - np.median(off_row)) <= 3)
    return bool(alike >= max(_MIN_WIDE_MATCHES, len(off_row) / 2))


def _order_problem(shifts_px: Array) -> str | None:
    moves_px = np.abs(shifts_px).max(1)
    if np.median(moves_px) < _SAME_PLACE_PX and np.mean(moves_px < _MIN_DISPARITY_PX) > 0.9:
        return SAME_PICTURE
    # A point of a pair in order lies further left in the right view.
    rightward, leftward = (np.sum(sign * shifts_px[:, 0] > _MIN_DISPARITY_PX) for sign in (1, -1))
    swapped = rightward >= max(_MIN_MATCHES, _MAJORITY * (rightward + leftward))
    return SWAPPED if swapped else None
