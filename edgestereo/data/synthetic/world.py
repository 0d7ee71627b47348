"""A scene before it is rendered: parts, lights and a camera. Lengths are metres, and y is up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic import meshes
from edgestereo.data.synthetic.materials import Palette
from edgestereo.data.synthetic.meshes import Mesh
from edgestereo.formats.arrays import Array, Size

Vector: TypeAlias = Sequence[float] | Array
_IDENTITY = np.eye(3)


def rotation(yaw: float = 0, pitch: float = 0, roll: float = 0) -> Array:
    """Return a rotation matrix. In radians, yaw turns +z towards +x, and pitch downwards."""
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(a), math.sin(a)) for a in (yaw, pitch, roll))
    tilt = np.array([[cr, -sr, 0], [cp * sr, cp * cr, -sp], [sp * sr, sp * cr, cp]])
    return np.asarray(np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]]) @ tilt)


class Camera(NamedTuple):
    position_m: Array
    axes: Array  # its columns point right, up and forward
    focal_px: float
    size: Size

    def rays(self, x_px: Array, y_px: Array) -> Array:
        """Return (3, N) directions with a forward component of 1, so hit distances are depths."""
        right = (x_px - (self.size.width - 1) / 2) / self.focal_px
        up = ((self.size.height - 1) / 2 - y_px) / self.focal_px
        axes = self.axes.astype(np.float32)
        return np.asarray(axes[:, :1] * right + axes[:, 1:2] * up + axes[:, 2:], np.float32)

    def moved_right(self, distance_m: float) -> "Camera":
        return self._replace(position_m=self.position_m + self.axes[:, 0] * distance_m)


class Lights(NamedTuple):
    """A key light, ambient light and the sky. Colours are linear RGB."""

    key_position_m: Array
    key_colour: Array
    key_radius: float  # angular radius, which softens the shadows
    ambient: Array
    reach_m: float  # the radius of ambient occlusion
    horizon: Array
    zenith: Array


class Part(NamedTuple):
    mesh: Mesh
    material: int
    centre_m: Array
    axes: Array
    size_m: Array


@dataclass(frozen=True)
class Frame:
    """A local coordinate frame for building objects. Nested frames share one list of parts."""

    rng: Generator
    palette: Palette
    parts: list[Part] = field(default_factory=list)
    origin_m: Array = field(default_factory=lambda: np.zeros(3))
    axes: Array = field(default_factory=lambda: _IDENTITY)
    scale: float = 1.0

    def at(self, place: Vector, turn: Array = _IDENTITY, scale: float = 1.0) -> "Frame":
        origin_m = self.origin_m + self.axes @ place * self.scale
        axes = self.axes @ turn
        return Frame(self.rng, self.palette, self.parts, origin_m, axes, self.scale * scale)

    def add(
        self, mesh: Mesh, material: int, centre: Vector, size: Vector, turn: Array = _IDENTITY
    ) -> None:
        centre_m = self.origin_m + self.axes @ centre * self.scale
        size_m = np.multiply(size, self.scale)
        self.parts.append(Part(mesh, material, centre_m, self.axes @ turn, size_m))

    def box(self, material: int, centre: Vector, size: Vector) -> None:
        self.add(meshes.box(), material, centre, size)

    def rod(self, material: int, start: Vector, end: Vector, thickness: float) -> None:
        x, y, z = np.subtract(end, start)
        turn = rotation(math.atan2(x, z), math.atan2(math.hypot(x, z), y))
        size = (thickness, math.hypot(x, y, z), thickness)
        self.add(meshes.tube(), material, np.add(start, end) / 2, size, turn)


class World(NamedTuple):
    parts: list[Part]
    palette: Palette
    lights: Lights
    camera: Camera  # the left one
    baseline_m: float | None = None  # None derives it from the wanted disparity range
