"""Matching a few dozen textured patches between two views, with no network.

The work is the same at any image size, apart from halving the views.
"""

from functools import lru_cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgestereo.formats.arrays import Array, Size, size_of

_RADIUS_PX = 4
_SIDE_PX = 2 * _RADIUS_PX + 1
_CANDIDATES_A_SIDE = 3
# A gradient of one grey level a pixel along a patch's weaker direction, in OpenCV's scale.
_MIN_TEXTURE = 4 / 255**2
_MIN_CORRELATION, _MIN_LEAD = 0.75, 0.08
# Scores this near the best match, in rows and in columns, belong to the same peak.
_PEAK_RADIUS_PX = 2
_REFINING_ROUNDS, _REFINING_SIDE_PX = 3, 15
_REFINING_GRID_PX = np.indices((_REFINING_SIDE_PX,) * 2, np.float32)[::-1] - _REFINING_SIDE_PX // 2


def match_patches(
    left: Array, right: Array, points: Array, reach_x_px: int, reach_y_px: int
) -> tuple[Array, Array]:
    """Match the patches at `points` of two grey views by normalised correlation.

    A patch that matches about as well in a second place, as on a chessboard, is left out.

    Returns:
        The (N, 2) points that matched, and their (N, 2) shifts to the right view, in whole pixels.
    """
    inside = (points >= _RADIUS_PX) & (points < np.subtract(size_of(left), _RADIUS_PX))
    if not len(points := points[inside.all(1)]):
        return points, points
    x, y = points.T
    patches = sliding_window_view(left, (_SIDE_PX, _SIDE_PX))[y - _RADIUS_PX, x - _RADIUS_PX]
    margin_x, margin_y = reach_x_px + _RADIUS_PX, reach_y_px + _RADIUS_PX
    padded = cv2.copyMakeBorder(right, margin_y, margin_y, margin_x, margin_x, cv2.BORDER_REPLICATE)
    strips = sliding_window_view(padded, (2 * margin_y + 1, 2 * margin_x + 1))[y, x]
    scores = _correlations(_standardised(patches), strips)
    row, column = np.unravel_index(scores.reshape(len(scores), -1).argmax(1), scores.shape[1:])
    best = scores[np.arange(len(scores)), row, column]
    around = np.arange(-_PEAK_RADIUS_PX, _PEAK_RADIUS_PX + 1)
    rows = (row[:, None, None] + around[:, None]).clip(0, 2 * reach_y_px)
    columns = (column[:, None, None] + around).clip(0, 2 * reach_x_px)
    scores[np.arange(len(scores))[:, None, None], rows, columns] = 0
    unique = (best > _MIN_CORRELATION) & (best > scores.max((1, 2)) + _MIN_LEAD)
    shifts_px = np.column_stack([column - reach_x_px, row - reach_y_px])
    return points[unique], shifts_px[unique]


def match_both_ways(
    left: Array, right: Array, points: Array, reach_x_px: int, reach_y_px: int
) -> tuple[Array, Array]:
    """Like `match_patches`, but keep only the matches that lead back to their own point.

    A patch whose true match is out of view can match by chance, but seldom both ways.
    """
    points, shifts_px = match_patches(left, right, points, reach_x_px, reach_y_px)
    partners, back_px = match_patches(right, left, points + shifts_px, reach_x_px, reach_y_px)
    mutual = (np.abs((partners + back_px)[:, None] - points).max(2) <= 1).any(0)
    return points[mutual], shifts_px[mutual]


def refine_shifts(left: Array, right: Array, points_px: Array, shifts_px: Array) -> Array:
    """Refine (N, 2) shifts to a fraction of a pixel, by Lucas-Kanade on standardised patches.

    OpenCV's own Lucas-Kanade assumes that the two views are equally bright.
    """

    def patches(view: Array, centres_px: Array) -> Array:
        x_px, y_px = centres_px.T.astype(np.float32)[..., None] + _REFINING_GRID_PX.reshape(
            2, 1, -1
        )
        pixels = cv2.remap(view, x_px, y_px, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return _standardised(pixels.reshape(-1, *_REFINING_GRID_PX.shape[1:]))

    wanted = patches(left, points_px)
    gradients = _gradients(wanted)
    solver = np.linalg.inv(gradients @ gradients.transpose(0, 2, 1) + 1e-3 * np.eye(2)) @ gradients
    for _ in range(_REFINING_ROUNDS):
        residuals = (wanted - patches(right, points_px + shifts_px))[:, 1:-1, 1:-1]
        shifts_px = shifts_px + (solver @ residuals.reshape(len(wanted), -1, 1))[..., 0].clip(-1, 1)
    return shifts_px


def _standardised(patches: Array) -> Array:
    """Return float32 patches of mean 0 and variance 1. Products are faster than `mean` here."""
    flat = patches.reshape(len(patches), -1).astype(np.float32)
    average = np.full((flat.shape[1], 1), 1 / flat.shape[1], np.float32)
    flat -= flat @ average
    flat /= np.sqrt(np.square(flat) @ average + 1e-3)
    return flat.reshape(patches.shape)


def _gradients(patches: Array) -> Array:
    """Return (N, 2, pixels) gradients along x and y, inside each patch's rim."""
    along_x = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    along_y = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    return np.asarray(np.stack([along_x, along_y], 1).reshape(len(patches), 2, -1) / 2)


def textured_points(view: Array, cells: tuple[int, int]) -> Array:
    """Return (N, 2) corners of a grey view: the best in each cell of a grid that has one."""
    if min(size_of(view)) < 4 * _SIDE_PX:
        return np.empty((0, 2), int)
    x, y = _candidates(size_of(view), cells)
    patches = sliding_window_view(view, (_SIDE_PX, _SIDE_PX))[y - _RADIUS_PX, x - _RADIUS_PX]
    in_a_row = patches.transpose(2, 0, 1, 3).reshape(_SIDE_PX, -1)
    texture = cv2.cornerMinEigenVal(in_a_row, _SIDE_PX - 2)[_RADIUS_PX, _RADIUS_PX::_SIDE_PX]
    texture = texture.reshape(x.shape)
    usable = np.flatnonzero(texture.max(1) > _MIN_TEXTURE)
    best = texture.argmax(1)[usable]
    return np.column_stack([x[usable, best], y[usable, best]])


@lru_cache(maxsize=4)
def _candidates(size: Size, cells: tuple[int, int]) -> tuple[Array, Array]:
    """Return x and y of the places that are tried, each (cells, candidates)."""
    columns, rows = (
        np.linspace(_SIDE_PX, side - 1 - _SIDE_PX, count * _CANDIDATES_A_SIDE, dtype=int)
        for side, count in zip(size, cells, strict=True)
    )
    x, y = np.broadcast_arrays(
        columns.reshape(-1, 1, _CANDIDATES_A_SIDE, 1), rows.reshape(1, -1, 1, _CANDIDATES_A_SIDE)
    )
    return x.reshape(-1, _CANDIDATES_A_SIDE**2), y.reshape(-1, _CANDIDATES_A_SIDE**2)


def _correlations(patches: Array, strips: Array) -> Array:
    """Correlate each standardised patch with each place in its strip: (N, rows, columns)."""
    count, height, width = strips.shape
    stacked, places = strips.reshape(-1, width), width - _SIDE_PX + 1
    # One matrix product sums over a patch's rows. Its columns are then shifted and added.
    rows = sliding_window_view(strips.astype(np.float32), _SIDE_PX, axis=1)
    by_column = patches.transpose(0, 2, 1)[:, None] @ rows.transpose(0, 1, 3, 2)
    sums: Array = by_column[:, :, 0, :places].copy()
    for column in range(1, _SIDE_PX):
        sums += by_column[:, :, column, column : column + places]
    window, inside = (_SIDE_PX, _SIDE_PX), np.s_[:, _RADIUS_PX:-_RADIUS_PX, _RADIUS_PX:-_RADIUS_PX]
    mean, mean_square = (
        box(stacked, cv2.CV_32F, window).reshape(count, height, width)[inside]
        for box in (cv2.boxFilter, cv2.sqrBoxFilter)
    )
    sums /= np.sqrt(mean_square - np.square(mean) + 0.5) * _SIDE_PX**2
    return sums
