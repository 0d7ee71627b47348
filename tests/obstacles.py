"""Obstacles pasted into pairs, by code that training does not share."""

from functools import partial

import cv2
import numpy as np

from edgestereo.runtime.sources.base import StereoFrame
from tests.support import shifted_pair, texture

IN_RANGE_PX, TOO_NEAR_PX = (75, 110), (205, 260)
_NOISE_LEVELS = 1.5


def blank(rng, width, height):
    colour = np.clip(rng.uniform(20, 235) + rng.normal(0, 20, 3), 0, 250)
    return np.broadcast_to(colour, (height, width, 3))


def textured(rng, width, height):
    return texture(width, height, seed=rng.integers(1000)) * rng.uniform(0.5, 1)


def chessboard(rng, width, height):
    y, x = np.indices((height, width)) // rng.integers(16, 48)
    return np.repeat(np.where((x + y) % 2, 225, 30)[..., None], 3, 2)


def pole(rng, mask):
    x = int(mask.shape[1] * rng.uniform(0.35, 0.7))
    mask[:, x : x + 6] = 255


def wire(rng, mask):
    height, width = mask.shape
    ends = (rng.uniform(0.1, 0.9, (2, 2)) * (0.3 * width, height) + [[0, 0], [0.6 * width, 0]]).T
    y, x = np.indices(mask.shape)
    along = (ends[:, 1] - ends[:, 0]) / np.hypot(*(ends[:, 1] - ends[:, 0]))
    distance_px = np.abs((x - ends[0, 0]) * along[1] - (y - ends[1, 0]) * along[0])
    mask[:] = 255 * np.clip(2 - distance_px, 0, 1)


def level_bar(rng, mask):
    """Half of them have no end in sight."""
    height, width = mask.shape
    y, margin = int(height * rng.uniform(0.2, 0.7)), int(0.25 * width) * rng.integers(2)
    mask[y : y + 14, margin : width - margin] = 255


def fence(rng, mask):
    height, width = mask.shape
    period, slat = rng.integers(18, 40), rng.integers(4, 9)
    top, bottom, first, last = int(0.3 * height), int(0.8 * height), width // 4, 3 * width // 4
    for x in range(first, last, period):
        cv2.rectangle(mask, (x, top), (x + slat - 1, bottom), 255, cv2.FILLED)
    for y in (top + 12, bottom - 12):
        cv2.rectangle(mask, (first, y), (x, y + 5), 255, cv2.FILLED)


def at_left_border(rng, mask):
    mask[mask.shape[0] // 4 :, : rng.integers(40, 90)] = 255


def board(rng, mask):
    height, width = mask.shape
    size = rng.uniform(0.25, 0.4) * width, rng.uniform(0.4, 0.7) * height
    corners = cv2.boxPoints(((0.5 * width, 0.5 * height), size, rng.uniform(-10, 10)))
    cv2.fillConvexPoly(mask, corners.astype(np.int32), 255, cv2.LINE_AA)


def paste(shape, paint, disparities_px, rng, left, right):
    """The two views, the obstacle's disparity, and its mask in the left view."""
    (height, width), disparity_px = left.shape[:2], int(rng.integers(*disparities_px))
    # Wide enough for what only the right view shows.
    mask = np.zeros((height, width + disparity_px), np.uint8)
    shape(rng, mask)
    colours, views = paint(rng, mask.shape[1], height), []
    for view, start in ((left, 0), (right, disparity_px)):
        cover = mask[:, start : start + width, None] / 255
        noisy = colours[:, start : start + width] + rng.normal(0, _NOISE_LEVELS, (height, width, 1))
        views.append(np.clip(view + cover * (noisy - view), 0, 255).round().astype(np.uint8))
    return *views, disparity_px, mask[:, :width] > 127


def with_board(board, disparity_px, left_px):
    """Return a wall at 10 px behind a board, and the board's place in the left view."""
    (left, right), (height, width) = shifted_pair(10, 448, 128), board.shape[:2]
    rows = np.s_[16 : 16 + height]
    left[rows, left_px : left_px + width] = board
    right[rows, left_px - disparity_px : left_px - disparity_px + width] = board
    return StereoFrame(left, right), np.s_[rows, left_px : left_px + width]


IN_RANGE = {
    "pole": partial(paste, pole, blank, IN_RANGE_PX),
    "wire": partial(paste, wire, blank, IN_RANGE_PX),
    "level bar": partial(paste, level_bar, blank, IN_RANGE_PX),
    "fence": partial(paste, fence, blank, IN_RANGE_PX),
    "left border": partial(paste, at_left_border, textured, IN_RANGE_PX),
}
TOO_NEAR = {
    f"{paint.__name__} board": partial(paste, board, paint, TOO_NEAR_PX)
    for paint in (textured, chessboard, blank)
}
