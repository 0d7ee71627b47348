"""Cutting a crop of any scale from a stored scene, with truth that stays exact."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.flat.rendering import View
from edgestereo.data.synthetic.packing import PackedView
from edgestereo.data.synthetic.textures import log_uniform
from edgestereo.formats.arrays import Array, FloatMap, Mask, Size

_SCALES = (0.55, 1.15)
_CANDIDATES, _SURVEY_STEP_PX = 3, 8
_SHIFT_CHANCE = 0.35
# Disparity that bends more than this within 3x3 pixels has an edge there.
_MAX_BEND_PX = 0.03


class Window(NamedTuple):
    """Where a crop lies in a stored view, in the view's pixels."""

    x_px: float  # of the centre of the crop's first pixel
    y_px: float
    scale: float  # crop pixels for each stored pixel
    shift_px: float = 0.0  # the right view's crop lies this far right, which adds to disparity
    mirrored: bool = False  # both crops are flipped, so the stored right view comes as `left`


@lru_cache(maxsize=4)
def pixel_grid(size: Size) -> Array:
    """(2, H, W) float32, read-only: the column and the row of each pixel."""
    grid = np.mgrid[: size.height, : size.width][::-1].astype(np.float32)
    grid.flags.writeable = False
    return grid


def choose_window(
    rng: Generator, left: PackedView, crop: Size, max_disparity_px: float, *, mirrored: bool
) -> tuple[Window, float]:
    """The best of a few, and the share of it past the range. Bare surfaces are chosen less."""
    candidates = [_propose(rng, left, crop, max_disparity_px, mirrored) for _ in range(_CANDIDATES)]
    return max(candidates)[1:]


def _propose(
    rng: Generator, left: PackedView, crop: Size, max_disparity_px: float, mirrored: bool
) -> tuple[float, Window, float]:
    width, height = left.size
    smallest = max((crop.width - 1) / (width - 1), (crop.height - 1) / (height - 1))
    scale = log_uniform(rng, max(_SCALES[0], smallest), max(_SCALES[1], 1.2 * smallest))
    span_x, span_y = (crop.width - 1) / scale, (crop.height - 1) / scale
    spare_px = max(width - 1 - span_x, 0)
    x_px, y_px = rng.random() * spare_px, rng.random() * max(height - 1 - span_y, 0)
    rows = slice(int(y_px), int(y_px + span_y) + 1, _SURVEY_STEP_PX)
    columns = slice(int(x_px), int(x_px + span_x) + 1, _SURVEY_STEP_PX)
    survey_px = left.steps[rows, columns] * np.float32(left.step_px)
    headroom_px, shift_px = max_disparity_px / scale - float(survey_px.max()), 0.0
    # The sky must stay at 0, so a crop with sky in it is never shifted.
    wanted = headroom_px < 0 or rng.random() < _SHIFT_CHANCE
    covered = left.steps[rows.start : rows.stop + 1, columns.start : columns.stop + 1]
    if wanted and (far_px := float(covered.min()) * left.step_px):
        before_px = spare_px - x_px if mirrored else x_px
        lowest_px = max(-0.85 * far_px, -before_px)
        highest_px = max(min(0.5 * far_px + 4, headroom_px, spare_px - before_px), lowest_px)
        shift_px = lowest_px + rng.random() * (highest_px - lowest_px)
    too_near = _share(survey_px > max_disparity_px / scale - shift_px)
    detail = _share(np.abs(np.diff(survey_px, 2)) > 0.01 * survey_px[:, 1:-1])
    merit = min(detail, 0.15) - 0.3 * _share(survey_px == 0) - 10 * too_near + 0.3 * rng.random()
    return merit, Window(x_px, y_px, scale, shift_px, mirrored), too_near


def _share(mask: Mask) -> float:
    return int(np.count_nonzero(mask)) / mask.size


def cut_pair(left: PackedView, right: PackedView, window: Window, crop: Size) -> tuple[View, View]:
    """Both views' crops. The right view's disparity is that of the nearest stored pixel."""
    first = _cut(left, window, window.x_px, crop, exact=True)
    right_x_px = window.x_px + (-window.shift_px if window.mirrored else window.shift_px)
    return first, _cut(right, window, right_x_px, crop, exact=False)


def _cut(view: PackedView, window: Window, x_px: float, crop: Size, *, exact: bool) -> View:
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
        bend_px = cv2.absdiff(stored_px, cv2.blur(stored_px, (3, 3)))
        smooth = resampled(bend_px, cv2.INTER_NEAREST) < _MAX_BEND_PX
        np.copyto(disparity_px, resampled(stored_px, cv2.INTER_LINEAR), where=smooth)
    disparity_px = (disparity_px + window.shift_px) * window.scale
    disparity_px[sky] = 0
    return View(resampled(colours, cv2.INTER_LINEAR), disparity_px)
