"""Measuring and removing a small vertical offset between rectified views.

A rig drifts after its calibration, mostly in pitch. Half a row is enough to pull every match on a
near-horizontal edge sideways, and a network that searches only along rows cannot undo that.
"""

import math

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image, size_of
from edgestereo.formats.pixels import to_grey

_MAX_OFFSET_PX, _MAX_DISPARITY_PX = 4, 192
_PATCH_RADIUS_PX = 8
_MARGIN_PX = _PATCH_RADIUS_PX + _MAX_OFFSET_PX
_GRID, _POINTS, _MIN_POINTS = (24, 12), 32, 8
_MIN_CORRELATION, _AGREEMENT_PX, _ROUNDS = 0.7, 0.7, 3


def levelled(left: Image, right: Image) -> Image:
    """The right view, moved up or down onto the left one's rows, if the offset can be told."""
    offset_px = row_offset_px(left, right)
    return _raised(right, offset_px) if offset_px else right


def row_offset_px(left: Image, right: Image) -> float | None:
    """How much lower things are in the right view. None where too few points agree."""
    if min(size_of(left)) < 4 * _MARGIN_PX:
        return None
    first, second = to_grey(left), to_grey(right)
    points, partners = _rough_matches(first, second)
    if len(points) < _MIN_POINTS:
        return None
    offsets_px = (_refined(_patches(first, points), second, partners) - points)[:, 1]
    offset_px = float(np.median(offsets_px))
    agreeing = np.sum(np.abs(offsets_px - offset_px) < _AGREEMENT_PX)
    return offset_px if agreeing >= max(_MIN_POINTS, len(points) / 2) else None


def _patches(view: Array, centres: Array) -> Array:
    """(N, side, side) float32."""
    side = 2 * _PATCH_RADIUS_PX + 1
    return np.array(
        [cv2.getRectSubPix(view, (side, side), at, patchType=cv2.CV_32F) for at in centres.tolist()]
    )


def _slopes(patches: Array) -> Array:
    """(N, 2, pixels): along rows and down columns, inside each patch's rim."""
    across = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    down = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    return np.asarray(np.stack([across, down], 1).reshape(len(patches), 2, -1) / 2)


def _corners(half: Array) -> Array:
    """The best places of a grid, which costs the same at any size. An edge alone fixes no row."""
    margin_px, radius_px = _MARGIN_PX // 2, _PATCH_RADIUS_PX // 2
    axes = (
        np.unique(np.linspace(margin_px, side - 1 - margin_px, count, dtype=int))
        for side, count in zip(size_of(half), _GRID, strict=True)
    )
    places = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    windows = np.lib.stride_tricks.sliding_window_view(half, (2 * radius_px + 1,) * 2)
    slopes = _slopes(windows[places[:, 1] - radius_px, places[:, 0] - radius_px].astype(np.float32))
    weakest = np.linalg.eigvalsh(slopes @ slopes.transpose(0, 2, 1))[:, 0]
    best = np.argsort(-weakest, kind="stable")[:_POINTS]
    return np.asarray(places[best[weakest[best] > 1]])


def _rough_matches(left: Array, right: Array) -> tuple[Array, Array]:
    """Two (N, 2) arrays of pixels, found at half size."""
    first, second = cv2.pyrDown(left), cv2.pyrDown(right)
    radius_px, margin_px, found = _PATCH_RADIUS_PX // 2, _MARGIN_PX // 2, []
    for x, y in _corners(first).tolist():
        patch = first[y - radius_px : y + radius_px + 1, x - radius_px : x + radius_px + 1]
        top, start = y - margin_px, max(0, x - margin_px - _MAX_DISPARITY_PX // 2)
        strip = second[top : y + margin_px + 1, start : x + margin_px + 1]
        scores = cv2.matchTemplate(strip, patch, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (column, row) = cv2.minMaxLoc(scores)
        if correlation > _MIN_CORRELATION:
            found.append([(x, y), (start + column + radius_px, top + row + radius_px)])
    matches = 2 * np.array(found, np.float32).reshape(-1, 2, 2)
    return matches[:, 0], matches[:, 1]


def _refined(patches: Array, view: Array, places: Array) -> Array:
    """Lucas-Kanade on standardised patches. OpenCV's assumes that the views are equally bright."""

    def standardised(each: Array) -> Array:
        each = each - each.mean((1, 2), keepdims=True)
        return np.asarray(each / np.sqrt(np.square(each).mean((1, 2), keepdims=True) + 1e-3))

    patches = standardised(patches)
    slopes = _slopes(patches)
    solver = np.linalg.inv(slopes @ slopes.transpose(0, 2, 1) + 1e-3 * np.eye(2)) @ slopes
    for _ in range(_ROUNDS):
        gaps = (patches - standardised(_patches(view, places)))[:, 1:-1, 1:-1]
        places = places + (solver @ gaps.reshape(len(gaps), -1, 1))[..., 0].clip(-1, 1)
    return places


def _raised(view: Image, offset_px: float) -> Image:
    """Lanczos, since a linear blend would blur one view and not the other."""
    reach_px = math.ceil(abs(offset_px)) + 1
    distances_px = np.arange(-reach_px, reach_px + 1) - offset_px
    weights = np.sinc(distances_px) * np.sinc(distances_px / 2) * (np.abs(distances_px) < 2)
    kernel = (weights / weights.sum())[:, None]
    return np.asarray(cv2.filter2D(view, -1, kernel, borderType=cv2.BORDER_REPLICATE))
