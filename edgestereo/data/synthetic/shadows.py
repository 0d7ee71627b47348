"""Soft shadows and ambient occlusion from one ray a pixel each.

The pixels of a small tile each try another direction, and an average over the tile that stops at
depth edges joins them. Unlike random directions, this leaves no noise on smooth surfaces.
"""

import cv2
import numpy as np

from edgestereo.data.synthetic.shading import Surface, column, dot, normalised
from edgestereo.data.synthetic.tracer import Tracer
from edgestereo.data.synthetic.world import Lights
from edgestereo.formats.arrays import Array, FloatMap

_AMBIENT_TILE_PX = 4
_SHARP_BELOW = 0.02  # the radius of a key light whose shadows need only a small tile
_ACROSS_EDGES = 0.04


def _tile_px(lights: Lights) -> int:
    return 2 if lights.key_radius < _SHARP_BELOW else 4


def _directions(x_px: Array, y_px: Array, tile_px: int) -> Array:
    """Points spread evenly over the unit sphere, one for each pixel of a tile."""
    count = tile_px**2
    number = np.arange(count) * 7 % count
    height, angle = 1 - (2 * number + 1) / count, 2.39996 * number
    radius = np.sqrt(1 - height**2)
    points = np.array([radius * np.cos(angle), height, radius * np.sin(angle)], np.float32)
    return np.asarray(points.take((y_px & (tile_px - 1)) * tile_px + (x_px & (tile_px - 1)), 1))


def sample_visibility(
    tracer: Tracer, lights: Lights, surface: Surface, hit: Array, x_px: Array, y_px: Array
) -> Array:
    """(2, N) ones and zeros: whether a ray reaches the key light, and whether one gets away."""
    to_key = column(lights.key_position_m) - surface.point_m
    spread = np.sqrt(dot(to_key, to_key)) * lights.key_radius
    to_key += _directions(x_px, y_px, _tile_px(lights)) * spread
    away = normalised(surface.face * 1.05 + _directions(x_px, y_px, _AMBIENT_TILE_PX))
    visible = np.ones((2, len(hit)), np.float32)
    for row, steps in zip(visible, (to_key, away * lights.reach_m), strict=True):
        needed = np.flatnonzero(hit & (dot(steps, surface.face) > 0))
        row[hit] = 0
        row[needed] = ~tracer.blocked(surface.lifted_m.take(needed, 1), steps.take(needed, 1))
    return visible


def smooth_visibility(samples: Array, nearness: FloatMap, lights: Lights) -> Array:
    """Average (2, H, W) samples over their tiles. `nearness` is 1 / depth."""
    tiles_px = (_tile_px(lights), _AMBIENT_TILE_PX)
    return np.stack([
        _along_rows(_along_rows(values, nearness, tile_px).T.copy(), nearness.T.copy(), tile_px).T
        for values, tile_px in zip(samples, tiles_px, strict=True)
    ])  # fmt: skip


def _along_rows(values: FloatMap, nearness: FloatMap, tile_px: int) -> FloatMap:
    reach, width = tile_px // 2, values.shape[1]
    padded, near = (
        cv2.copyMakeBorder(each, 0, 0, reach, reach, cv2.BORDER_REFLECT_101)
        for each in (values, nearness)
    )
    total, weights = np.zeros_like(values), np.zeros_like(values)
    tolerance = 0.06 * nearness
    for start in range(tile_px + 1):
        alike = cv2.absdiff(near[:, start : start + width], nearness) <= tolerance
        # The two ends are the same pixel of the tile, so each counts half.
        weight = (alike + np.float32(_ACROSS_EDGES)) * (1 if start % tile_px else 0.5)
        total += weight * padded[:, start : start + width]
        weights += weight
    return np.asarray(total / weights)
