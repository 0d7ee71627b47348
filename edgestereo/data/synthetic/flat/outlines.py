"""Random object silhouettes, as float32 alpha masks."""

from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.textures import smooth_noise
from edgestereo.formats.arrays import Array, FloatMap, Size, size_of

OutlineKind = Literal["any", "solid", "barrier", "leaves"]
_FULL = (255.0,)
_Drawing = Callable[[Generator, Array], None]


def _fill(canvas: Array, corners: Array, colour: tuple[float] = _FULL) -> None:
    """Fill a polygon given in fractions of the canvas, with a margin for anti-aliasing."""
    points = 1 + corners * (np.array(size_of(canvas)) - 3)
    cv2.fillPoly(canvas, [(points * 16).astype(np.int32)], colour, cv2.LINE_AA, shift=4)


def _around(angles: Array, radii: Array | float) -> Array:
    return np.column_stack([0.5 + np.cos(angles) * radii, 0.5 + np.sin(angles) * radii])


def _polygon(rng: Generator, canvas: Array) -> None:
    count = rng.integers(3, 12)
    angles = (np.arange(count) + rng.random(count)) * (2 * np.pi / count)
    _fill(canvas, _around(angles, rng.uniform(0.25, 0.5, count)))


def _ellipse(rng: Generator, canvas: Array) -> None:
    _fill(canvas, _around(np.linspace(0, 2 * np.pi, 40), rng.uniform(0.45, 0.5)))


def _box(rng: Generator, canvas: Array) -> None:
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    _fill(canvas, np.abs(corners - rng.random((4, 2)) * log_uniform(rng, 0.01, 0.3)))


def _holed(rng: Generator, canvas: Array) -> None:
    _box(rng, canvas)
    for _ in range(rng.integers(1, 5)):
        hole = _around(np.linspace(0, 2 * np.pi, rng.choice([5, 24])) + np.pi / 4, 0.5)
        extent = rng.uniform(0.15, 0.7, 2)
        _fill(canvas, hole * extent + rng.random(2) * (1 - extent), (0.0,))


def _fence(rng: Generator, canvas: Array) -> None:
    width, height = size_of(canvas)
    bar_px, lean_px = int(log_uniform(rng, 1, 7)), int(rng.normal(0, 0.1) * height)
    for x in range(bar_px + 1, width - bar_px, bar_px + int(log_uniform(rng, 6, 40))):
        cv2.line(canvas, (x, 1), (x + lean_px, height), _FULL, bar_px, cv2.LINE_AA)
    for y in rng.integers(0, height, rng.integers(0, 4)).tolist():
        cv2.line(canvas, (0, y), (width, y + lean_px // 2), _FULL, bar_px + 1, cv2.LINE_AA)


def _sticks(rng: Generator, canvas: Array) -> None:
    for _ in range(rng.integers(1, 6)):
        points = (rng.random((rng.integers(2, 4), 2)) * size_of(canvas)).astype(np.int32)
        cv2.polylines(canvas, [points], False, _FULL, int(log_uniform(rng, 1, 10)), cv2.LINE_AA)


def _railing(rng: Generator, canvas: Array) -> None:
    """Draw horizontal bars, whose disparity shows only at their posts and ends."""
    width, height = size_of(canvas)
    bar_px, fall_px = int(log_uniform(rng, 1, 9)), int(rng.normal(0, 0.04) * width)
    rows = np.linspace(bar_px, height * rng.uniform(0.4, 0.95), rng.integers(1, 4)).astype(int)
    for y in rows.tolist():
        cv2.line(canvas, (0, y), (width, y + fall_px), _FULL, bar_px, cv2.LINE_AA)
    for x in range(bar_px + 1, width, int(log_uniform(rng, 14, 110))):
        top = (x, bar_px + fall_px * x // width)
        cv2.line(canvas, top, (x, height), _FULL, bar_px, cv2.LINE_AA)


def _plant(rng: Generator, canvas: Array) -> None:
    size = np.array(size_of(canvas))
    leaf_px = log_uniform(rng, 2, 9) * (rng.random() < 0.7)
    stems = [(size * (0.5, 1), np.pi / 2, 0.3, log_uniform(rng, 2, 10))]
    for _ in range(rng.integers(5, 32)):
        start, angle, share, thickness_px = stems.pop(0)
        end = start + size * share * (np.cos(angle), -np.sin(angle))
        ends = start.astype(int).tolist(), end.astype(int).tolist()
        cv2.line(canvas, *ends, _FULL, int(thickness_px) + 1, cv2.LINE_AA)
        if leaf_px and share < 0.22:
            leaf = (ends[1], (2 * leaf_px, leaf_px), rng.uniform(0, 180))
            cv2.ellipse(canvas, leaf, _FULL, -1, cv2.LINE_AA)
        for turn in (-0.5, 0.5):
            stems.append((end, angle + rng.normal(turn, 0.3), share * 0.75, thickness_px * 0.65))


def _foliage(rng: Generator, canvas: Array) -> None:
    size = size_of(canvas)
    radius = np.hypot(np.linspace(-1, 1, size.width), np.linspace(-1, 1, size.height)[:, None])
    leaves = smooth_noise(rng, size, log_uniform(rng, 3, 12)) + smooth_noise(rng, size, 24)
    canvas[:] = np.clip((leaves + (0.7 - radius) * rng.uniform(3, 9)) * 600, 0, 255)


_DRAWINGS: tuple[_Drawing, ...] = (
    *[_polygon, _box] * 4, *[_ellipse, _foliage, _sticks, _holed, _plant] * 2, _fence, _railing,
)  # fmt: skip
_KINDS = {
    "any": _DRAWINGS,
    "solid": (_box,),
    "barrier": (_fence, _railing, _railing),
    "leaves": (_foliage, _foliage, _plant),
}


def draw_outline(rng: Generator, size: Size, kind: OutlineKind = "any") -> FloatMap:
    canvas = np.zeros((size.height, size.width), np.uint8)
    one_of(rng, _KINDS[kind])(rng, canvas)
    canvas[:, [0, -1]] = 0
    return canvas * np.float32(1 / 255)
