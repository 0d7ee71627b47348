"""Soft shadows and ambient occlusion, from one ray of each per pixel.

Each pixel of a small tile samples another direction, and an edge-aware average over the tile
combines them. Unlike random directions, this leaves no noise on smooth surfaces.
"""

import cv2
import numpy as np

from edgestereo.data.synthetic.shading import Surface, column, dot, normalised
from edgestereo.data.synthetic.tracer import Tracer
from edgestereo.data.synthetic.world import Lights
from edgestereo.formats.arrays import Array, FloatMap

_AMBIENT_TILE_PX = 4
_SHARP_KEY_RADIUS = 0.02  # below it, shadows need only a small tile
_WEIGHT_ACROSS_EDGES = 0.04


def _tile_px(lights: Lights) -> int:
    return 2 if lights.key_radius < _SHARP_KEY_RADIUS else 4


def _directions(x_px: Array, y_px: Array, tile_px: int) -> Array:
    """Return directions spread evenly over the unit sphere, one for each pixel of a tile."""
    count = tile_px**2
    number = np.arange(count) * 7 % count
    height, angle = 1 - (2 * number + 1) / count, 2.39996 * number
    radius = np.sqrt(1 - height**2)
    points = np.array([radius * np.cos(angle), height, radius * np.sin(angle)], np.float32)
    return np.asarray(points.take((y_px & (tile_px - 1)) * tile_px + (x_px & (tile_px - 1)), 1))


def sample_visibility(
    tracer: Tracer, lights: Lights, surface: Surface, hit: Array, x_px: Array, y_px: Array
) -> Array:
    """Return (2, N) flags: whether a ray reaches the key light, and an ambient ray escapes."""
    to_key = column(lights.key_position_m) - surface.point_m
    spread = np.sqrt(dot(to_key, to_key)) * lights.key_radius
    to_key += _directions(x_px, y_px, _tile_px(lights)) * spread
    ambient = normalised(surface.face * 1.05 + _directions(x_px, y_px, _AMBIENT_TILE_PX))
    visible = np.ones((2, len(hit)), np.float32)
    for row, steps in zip(visible, (to_key, ambient * lights.reach_m), strict=True):
        needed = np.flatnonzero(hit & (dot(steps, surface.face) > 0))
        row[hit] = 0
        row[needed] = ~tracer.blocked(surface.offset_point_m.take(needed, 1), steps.take(needed, 1))
    return visible


def smooth_visibility(samples: Array, inverse_depth: FloatMap, lights: Lights) -> Array:
    """Average (2, H, W) samples over their tiles, but not across depth edges."""
    smoothed, transposed = [], inverse_depth.T.copy()
    for values, tile_px in zip(samples, (_tile_px(lights), _AMBIENT_TILE_PX), strict=True):
        rows = _filter_rows(values, inverse_depth, tile_px)
        smoothed.append(_filter_rows(rows.T.copy(), transposed, tile_px).T)
    return np.stack(smoothed)


def _filter_rows(values: FloatMap, inverse_depth: FloatMap, tile_px: int) -> FloatMap:
    reach, width = tile_px // 2, values.shape[1]
    padded, padded_depth = (
        cv2.copyMakeBorder(each, 0, 0, reach, reach, cv2.BORDER_REFLECT_101)
        for each in (values, inverse_depth)
    )
    total, weights = np.zeros_like(values), np.zeros_like(values)
    tolerance = 0.06 * inverse_depth
    for start in range(tile_px + 1):
        similar = cv2.absdiff(padded_depth[:, start : start + width], inverse_depth) <= tolerance
        # The two ends are the same pixel of the tile, so each counts half.
        weight = (similar + np.float32(_WEIGHT_ACROSS_EDGES)) * (1 if start % tile_px else 0.5)
        total += weight * padded[:, start : start + width]
        weights += weight
    return np.asarray(total / weights)
