"""Scaled crops of a stored scene, whose ground truth stays exact."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.flat.rendering import View
from edgestereo.data.synthetic.packing import PackedView
from edgestereo.data.synthetic.random_values import log_uniform
from edgestereo.formats.arrays import Array, FloatMap, Size

_SCALES = (0.55, 1.15)
_CANDIDATES, _COARSE_STEP_PX = 3, 8
_SHIFT_CHANCE = 0.35
# A pixel whose disparity is further than this from its 3x3 mean lies on an edge.
_MAX_CURVATURE_PX = 0.03


class Window(NamedTuple):
    """Where a crop lies in a stored view, in the view's pixels."""

    x_px: float  # of the centre of the crop's first pixel
    y_px: float
    scale: float  # crop pixels for each stored pixel
    shift_px: float = 0.0  # the right view's crop lies this far right, which adds to disparity
    mirrored: bool = False  # both crops are flipped, so the stored right view comes as `left`


@lru_cache(maxsize=4)
def pixel_grid(size: Size) -> Array:
    """Return each pixel's column and row, as a read-only (2, H, W) float32 array."""
    grid = np.mgrid[: size.height, : size.width][::-1].astype(np.float32)
    grid.flags.writeable = False
    return grid


def choose_crop_window(
    rng: Generator, left: PackedView, crop: Size, max_disparity_px: float, *, mirrored: bool
) -> tuple[Window, float]:
    """Pick a random window, favouring detail. Also return its fraction that is out of range."""
    arguments = rng, left, crop, max_disparity_px, mirrored
    return max(_propose_window(*arguments) for _ in range(_CANDIDATES))[1:]


def _propose_window(
    rng: Generator, left: PackedView, crop: Size, max_disparity_px: float, mirrored: bool
) -> tuple[float, Window, float]:
    width, height = left.size
    smallest = max((crop.width - 1) / (width - 1), (crop.height - 1) / (height - 1))
    scale = log_uniform(rng, max(_SCALES[0], smallest), max(_SCALES[1], 1.2 * smallest))
    span_x, span_y = (crop.width - 1) / scale, (crop.height - 1) / scale
    spare_px = max(width - 1 - span_x, 0)
    x_px, y_px = rng.random() * spare_px, rng.random() * max(height - 1 - span_y, 0)
    rows = slice(int(y_px), int(y_px + span_y) + 1, _COARSE_STEP_PX)
    columns = slice(int(x_px), int(x_px + span_x) + 1, _COARSE_STEP_PX)
    coarse_px = left.steps[rows, columns] * np.float32(left.step_px)
    headroom_px, shift_px = max_disparity_px / scale - float(coarse_px.max()), 0.0
    # The sky must stay at 0, so a crop with sky in it is never shifted.
    wanted = headroom_px < 0 or rng.random() < _SHIFT_CHANCE
    covered = left.steps[rows.start : rows.stop + 1, columns.start : columns.stop + 1]
    if wanted and (far_px := float(covered.min()) * left.step_px):
        before_px = spare_px - x_px if mirrored else x_px
        lowest_px = max(-0.85 * far_px, -before_px)
        highest_px = max(min(0.5 * far_px + 4, headroom_px, spare_px - before_px), lowest_px)
        shift_px = lowest_px + rng.random() * (highest_px - lowest_px)
    too_near = float(np.mean(coarse_px > max_disparity_px / scale - shift_px))
    detail = float(np.mean(np.abs(np.diff(coarse_px, 2)) > 0.01 * coarse_px[:, 1:-1]))
    sky = float(np.mean(coarse_px == 0))
    score = min(detail, 0.15) - 0.3 * sky - 10 * too_near + 0.3 * rng.random()
    return score, Window(x_px, y_px, scale, shift_px, mirrored), too_near


def crop_pair(left: PackedView, right: PackedView, window: Window, crop: Size) -> tuple[View, View]:
    """Crop both views. The right view's disparity is resampled by nearest neighbour only."""
    first = _crop_view(left, window, window.x_px, crop, exact=True)
    right_x_px = window.x_px + (-window.shift_px if window.mirrored else window.shift_px)
    return first, _crop_view(right, window, right_x_px, crop, exact=False)


def _crop_view(view: PackedView, window: Window, x_px: float, crop: Size, *, exact: bool) -> View:
    step = 1 / window.scale
    column, row = max(int(x_px) - 1, 0), max(int(window.y_px) - 1, 0)
    colours, stored_px = view.unpacked(
        slice(row, int(window.y_px + crop.height * step) + 3),
        slice(column, int(x_px + crop.width * step) + 3),
    )
    matrix = np.array([[step, 0, x_px - column], [0, step, window.y_px - row]])
    if window.mirrored:
        matrix[0] = -step, 0, x_px - column + (crop.width - 1) * step

    def resampled(values: Array, interpolation: int) -> Array:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(values, matrix, crop, None, flags, cv2.BORDER_REPLICATE)

    disparity_px: FloatMap = resampled(stored_px, cv2.INTER_NEAREST)
    sky = disparity_px == 0
    if exact:
        # Linear interpolation is exact on a plane, but would invent depths across an edge.
        curvature_px = cv2.absdiff(stored_px, cv2.blur(stored_px, (3, 3)))
        smooth = resampled(curvature_px, cv2.INTER_NEAREST) < _MAX_CURVATURE_PX
        np.copyto(disparity_px, resampled(stored_px, cv2.INTER_LINEAR), where=smooth)
    disparity_px = (disparity_px + window.shift_px) * window.scale
    disparity_px[sky] = 0
    return View(resampled(colours, cv2.INTER_LINEAR), disparity_px)
