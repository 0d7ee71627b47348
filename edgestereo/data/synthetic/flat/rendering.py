"""Drawing surfaces into both views under a z-buffer, with exact disparity.

A surface is laid out in the frame of a camera midway between the two. Its point at column u
with disparity d appears at u + d / 2 in the left view and at u - d / 2 in the right one, so both
views are resampled alike and neither is the sharper.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, FloatMap, Size, size_of

LEFT_SHIFT, RIGHT_SHIFT = 0.5, -0.5
_RELIEF_ROUNDS = 3


class Plane(NamedTuple):
    """The disparity at a patch's top left corner, and its gradient."""

    corner_px: float
    per_column: float = 0.0
    per_row: float = 0.0


class Reflection(NamedTuple):
    """The image in a glossy surface. It appears behind the surface, at a smaller disparity."""

    colours: Array
    behind_px: float


@dataclass(frozen=True)
class Surface:
    column: int
    row: int
    colours: Array  # (h, w, 3) float32
    plane: Plane
    alpha: FloatMap | None = None  # None for a surface that fills its rows from side to side
    relief_px: FloatMap | None = None  # added to the plane; its slope must stay under 0.5
    reflection: Reflection | None = None


class View(NamedTuple):
    colours: Array  # (H, W, 3) float32
    disparity_px: FloatMap


def render_view(surfaces: Sequence[Surface], size: Size, shift: float) -> View:
    """Draw one view. Order surfaces from far to near, so soft edges blend with what is behind."""
    view = View(
        np.zeros((size.height, size.width, 3), np.float32),
        np.full((size.height, size.width), -1, np.float32),
    )
    for surface in surfaces:
        rows, columns = _footprint(surface, size, shift)
        if rows.start < rows.stop and columns.start < columns.stop:
            _draw(surface, view, rows, columns, shift)
    return view


def render_views(surfaces: Sequence[Surface], size: Size, offset: float = 0) -> tuple[View, View]:
    """Draw both views, from a rig that is moved `offset` baselines to the left."""
    left, right = (render_view(surfaces, size, offset + each) for each in (LEFT_SHIFT, RIGHT_SHIFT))
    return left, right


def _footprint(surface: Surface, size: Size, shift: float) -> tuple[slice, slice]:
    width, height = size_of(surface.colours)
    rows = slice(max(surface.row, 0), min(surface.row + height, size.height))
    if surface.alpha is None:
        return rows, slice(0, size.width)
    corner_px, per_column, per_row = surface.plane
    corners = [
        surface.column + u + shift * (corner_px + per_column * u + per_row * v)
        for u in (0, width)
        for v in (0, height)
    ]
    margin = 1 if surface.relief_px is None else 1 + np.abs(surface.relief_px).max() / 2
    first, last = math.floor(min(corners) - margin), math.ceil(max(corners) + margin)
    return rows, slice(max(first, 0), min(last, size.width))


def _draw(surface: Surface, view: View, rows: slice, columns: slice, shift: float) -> None:
    x, v = np.meshgrid(
        np.arange(columns.start, columns.stop, dtype=np.float32) - surface.column,
        np.arange(rows.start, rows.stop, dtype=np.float32) - surface.row,
    )

    def sample(patch: Array, at: Array, border: int = cv2.BORDER_REFLECT) -> Array:
        return cv2.remap(patch, at, v, cv2.INTER_LINEAR, borderMode=border)

    # Solve x = u + shift * d(u): in closed form for the plane, by iteration for the relief.
    corner_px, per_column, per_row = map(float, surface.plane)
    stretch = 1 + shift * per_column
    u = on_plane = (x - shift * (corner_px + per_row * v)) / stretch
    if surface.relief_px is not None:
        for _ in range(_RELIEF_ROUNDS):
            u = on_plane - sample(surface.relief_px, u) * (shift / stretch)
    disparity_px = (x - u) / shift
    colours = sample(surface.colours, u)
    if surface.reflection:
        colours += sample(surface.reflection.colours, u + shift * surface.reflection.behind_px)

    nearest_px = view.disparity_px[rows, columns]
    weight = (disparity_px > np.maximum(nearest_px, 0)).astype(np.float32)
    if surface.alpha is not None:
        weight *= sample(surface.alpha, u, cv2.BORDER_CONSTANT)
    behind = view.colours[rows, columns]
    behind[:] = cv2.blendLinear(colours, behind, weight, 1 - weight)
    np.copyto(nearest_px, disparity_px, where=weight >= 0.5)
