"""Random obstacle outlines, as signed distance functions that each view evaluates exactly."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.formats.arrays import Array, Size

# Maps columns and rows of the left view to the distance from the outline, positive inside.
Shape: TypeAlias = Callable[[Array, Array], Array]
_HORIZONTAL, _VERTICAL = 0.0, math.pi / 2


def rotate_coordinates(
    x: Array, y: Array, centre: tuple[float, float], angle: float
) -> tuple[Array, Array]:
    """Return the coordinates along and across a direction, relative to `centre`."""
    x, y, cos, sin = x - centre[0], y - centre[1], math.cos(angle), math.sin(angle)
    return x * cos + y * sin, y * cos - x * sin


def periodic_distance(position: Array, period_px: float) -> Array:
    """Return the distance to the nearest multiple of the period."""
    return np.asarray(np.abs(position - np.rint(position / period_px) * period_px))


def _random_point(rng: Generator, size: Size) -> tuple[float, float]:
    return rng.uniform(0, 1.1) * size.width, rng.random() * size.height


def _jitter_angle(rng: Generator, angle: float) -> float:
    return angle + rng.normal(0, one_of(rng, (0, 0.02, 0.12)))


def _lines(rng: Generator, size: Size, angle: float, width_px: float, sag: float = 0) -> Shape:
    """Return one to three parallel lines, which may end in the frame. `sag` is in 1 / px."""
    centre, gap_px = _random_point(rng, size), width_px + log_uniform(rng, 8, 90)
    extra = one_of(rng, (0, 0, 0, 1, 2))
    half_px = rng.uniform(0.15, 0.7) * size.width if rng.random() < 0.4 else math.inf

    def shape(x: Array, y: Array) -> Array:
        along, across = rotate_coordinates(x, y, centre, angle)
        across = across + sag * along * along
        across -= np.rint(across / gap_px).clip(0, extra) * gap_px
        distance = np.abs(across) / np.sqrt(1 + (2 * sag * along) ** 2)
        return np.asarray(np.minimum(width_px / 2 - distance, half_px - np.abs(along)))

    return shape


def wires(rng: Generator, size: Size) -> Shape:
    angle = rng.uniform(-1.6, 1.6) if rng.random() < 0.6 else rng.normal(0, 0.2)
    sag = log_uniform(rng, 1e-4, 2e-3) * (rng.random() < 0.5)
    return _lines(rng, size, angle, rng.uniform(1, 5), sag)


def poles(rng: Generator, size: Size) -> Shape:
    return _lines(rng, size, _jitter_angle(rng, _VERTICAL), log_uniform(rng, 3, 30))


def bars(rng: Generator, size: Size) -> Shape:
    """Return horizontal bars, some on posts."""
    bar = _lines(rng, size, _jitter_angle(rng, _HORIZONTAL), log_uniform(rng, 5, 32))
    if rng.random() < 0.7:
        return bar
    post = poles(rng, size)
    return lambda x, y: np.maximum(bar(x, y), post(x, y))


def board(rng: Generator, size: Size, centre: tuple[float, float] | None = None) -> Shape:
    """Return a rectangle with sharp, round or wavy edges, up to most of the frame in size."""
    centre = centre or _random_point(rng, size)
    angle = _jitter_angle(rng, _HORIZONTAL) if rng.random() < 0.7 else rng.uniform(0, math.pi)
    extent_px = log_uniform(rng, 22, 0.55 * max(size.width, 80))
    half_x, half_y = (extent_px * log_uniform(rng, 0.7, 1.5) for _ in range(2))
    radius_px = min(half_x, half_y) * one_of(rng, (0, 0, 0, 0.3, 1))
    wave_px = extent_px * 0.1 * (rng.random() < 0.25)
    wavelength_px = extent_px * rng.uniform(0.2, 0.5)

    def shape(x: Array, y: Array) -> Array:
        u, v = rotate_coordinates(x, y, centre, angle)
        if wave_px:
            u, v = u + wave_px * np.sin(v / wavelength_px), v + wave_px * np.sin(u / wavelength_px)
        u, v = np.abs(u) - (half_x - radius_px), np.abs(v) - (half_y - radius_px)
        outside = np.sqrt(np.maximum(u, 0) ** 2 + np.maximum(v, 0) ** 2)
        return np.asarray(radius_px - outside - np.minimum(np.maximum(u, v), 0))

    return shape


def wide_board(rng: Generator, size: Size) -> Shape:
    """Return a board that runs past the right edge, so both views show it however near it is."""
    corner = (rng.uniform(0.05, 0.6) * size.width, size.height / 2)
    angle = _jitter_angle(rng, _HORIZONTAL)
    length_px = rng.uniform(0.8, 2.2) * size.width
    half_px, middle_px = (rng.uniform((0.25, -0.4), (0.9, 0.4)) * size.height).tolist()

    def shape(x: Array, y: Array) -> Array:
        u, v = rotate_coordinates(x, y, corner, angle)
        return np.asarray(np.minimum(np.minimum(u, length_px - u), half_px - np.abs(v - middle_px)))

    return shape


def at_left_border(rng: Generator, size: Size) -> Shape:
    """Return an obstacle at the left edge, of which the right camera sees little or nothing."""
    reach_px = rng.uniform(12, 110)
    if rng.random() < 0.6:
        outline = board(rng, size, (0.0, rng.random() * size.height))
        return lambda x, y: np.minimum(outline(x, y), reach_px - x)
    lean, width_px = rng.normal(0, 0.08), log_uniform(rng, 8, 200)
    return lambda x, y: width_px / 2 - np.abs(x + lean * y - reach_px + width_px / 2)


def _bounded(rng: Generator, size: Size, pattern: Shape) -> Shape:
    """Let a repeating pattern fill the frame, end at a top edge, or form a panel."""
    top_px, tilt, chance = rng.uniform(0, 0.7) * size.height, _jitter_angle(rng, 0), rng.random()
    if chance < 0.25:
        return pattern
    if chance < 0.55:
        return lambda x, y: np.minimum(pattern(x, y), y - top_px + tilt * x)
    centre, rim_px = _random_point(rng, size), one_of(rng, (0, 0, rng.uniform(2, 8)))
    half_x, half_y = rng.uniform(0.2, 0.7) * size.width, rng.uniform(0.3, 0.9) * size.height

    def panel(x: Array, y: Array) -> Array:
        inside = np.minimum(half_x - np.abs(x - centre[0]), half_y - np.abs(y - centre[1]))
        filling = np.maximum(pattern(x, y), rim_px - inside) if rim_px else pattern(x, y)
        return np.asarray(np.minimum(filling, inside))

    return panel


def fence(rng: Generator, size: Size) -> Shape:
    """Return pickets, with or without rails, or a horizontal blind."""
    angle = _jitter_angle(rng, _HORIZONTAL if rng.random() < 0.88 else _VERTICAL)
    centre, pitch_px = _random_point(rng, size), log_uniform(rng, 9, 60)
    half_px = max(pitch_px * log_uniform(rng, 0.06, 0.33), 0.8)
    rail_gap_px = rng.uniform(50, 220)
    half_rail_px = rng.uniform(1, 6) if rng.random() < 0.55 else -math.inf

    def pattern(x: Array, y: Array) -> Array:
        u, v = rotate_coordinates(x, y, centre, angle)
        rails = half_rail_px - periodic_distance(v, rail_gap_px)
        return np.asarray(np.maximum(half_px - periodic_distance(u, pitch_px), rails))

    return _bounded(rng, size, pattern)


def mesh(rng: Generator, size: Size) -> Shape:
    """Return square netting, chain-link, or a perforated sheet."""
    centre = _random_point(rng, size)
    angle = _jitter_angle(rng, one_of(rng, (_HORIZONTAL, math.pi / 4)))
    pitch_px, perforated = log_uniform(rng, 10, 55), rng.random() < 0.15
    other_pitch_px = pitch_px * one_of(rng, (1, 1, rng.uniform(1, 3)))
    half_px = rng.uniform(0.6, 1 + pitch_px / 16)

    def pattern(x: Array, y: Array) -> Array:
        u, v = rotate_coordinates(x, y, centre, angle)
        u, v = periodic_distance(u, pitch_px), periodic_distance(v, other_pitch_px)
        if perforated:
            return np.asarray(np.sqrt(u * u + v * v) - 0.4 * pitch_px)
        return np.asarray(half_px - np.minimum(u, v))

    return _bounded(rng, size, pattern)
