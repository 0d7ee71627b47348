"""Triangle meshes. Most fill the unit cube around the origin, with y up."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from edgestereo.formats.arrays import Array


class Mesh(NamedTuple):
    corners: Array  # (T, 3 corners, 3)
    normals: Array  # (T, 3 corners, 3), of any length and either sign
    tones: Array | float = 1.0  # (T,) factors of the material's colour


def unit(vectors: Array, axis: int = -1) -> Array:
    return np.asarray(vectors / np.sqrt((vectors * vectors).sum(axis, keepdims=True) + 1e-30))


def face_normals(corners: Array) -> Array:
    first, second, third = np.moveaxis(corners, -2, 0)
    return unit(np.cross(second - first, third - first))


def _faceted(corners: Array, tones: Array | float = 1.0) -> Mesh:
    return Mesh(corners, np.repeat(face_normals(corners)[:, None], 3, 1), tones)


def _triangles(grid: Array) -> Array:
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)


def _smooth(grid: Array) -> Mesh:
    """Triangulate a (rows, columns, 3) grid with smooth normals, keeping sharp folds sharp."""
    faces = _faceted(_triangles(grid))
    normals = _triangles(unit(np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1))))
    gentle = (normals * faces.normals).sum(2, keepdims=True) > 0.8
    return Mesh(faces.corners, np.where(gentle, normals, faces.normals))


def _revolved(radii: Array, heights: Array, sides: int) -> Array:
    angles = np.linspace(0, 2 * np.pi, sides + 1)
    x, z = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    return np.stack([x, np.broadcast_to(heights[:, None], x.shape), z], 2)


@cache
def box(top_width: float = 1.0, top_depth: float = 1.0) -> Mesh:
    """Return a box. A smaller top makes a roof, a wedge or a car's cabin."""
    ring = np.array([[-1, 0, -1], [1, 0, -1], [1, 0, 1], [-1, 0, 1], [-1, 0, -1]]) / 2
    low, high = ring - (0, 0.5, 0), ring * (top_width, 1, top_depth) + (0, 0.5, 0)
    sides = _triangles(np.stack([low, high]))
    caps = [each[[[0, 1, 2], [0, 2, 3]]] for each in (low, high)]
    return _faceted(np.concatenate([sides, *caps]))


@cache
def cylinder(sides: int = 20, top: float = 1.0) -> Mesh:
    radii, heights = np.array([0, 1, 1, top, top, 0]) / 2, np.repeat([-0.5, 0.5], 3)
    return _smooth(_revolved(radii, heights, sides))


@cache
def tube() -> Mesh:
    """Return an open cylinder with few sides, for thin rods."""
    corners = _triangles(_revolved(np.full(2, 0.5), np.array([-0.5, 0.5]), 6))
    return Mesh(corners, corners * (1, 0, 1))


@cache
def ball(roundness: float = 1.0, rings: int = 10) -> Mesh:
    """Return a superellipsoid: a sphere at a `roundness` of 1, and a rounded box near 0."""
    angles = np.linspace(0.01, np.pi - 0.01, rings + 1)
    sphere = _revolved(np.sin(angles), np.cos(angles), 2 * rings)
    sphere[[0, -1]] *= (0, 1, 0)
    points, normals = (np.sign(sphere) * np.abs(sphere) ** p for p in (roundness, 2 - roundness))
    return Mesh(_triangles(points / 2), _triangles(normals))


@cache
def ring(thickness: float) -> Mesh:
    """Return a torus around the y axis."""
    angles = np.linspace(0, 2 * np.pi, 7)
    radii = (1 - thickness + thickness * np.cos(angles)) / 2
    return _smooth(_revolved(radii, np.sin(angles) / 2, 24))


def vase(rng: Generator) -> Mesh:
    """Return a bottle, cup, bowl or lampshade, open at the top."""
    radii = np.interp(np.linspace(0, 4, 11), np.arange(5), rng.uniform(0.1, 0.5, 5))
    radii = np.convolve(np.pad(radii, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return _smooth(_revolved(radii, np.linspace(-0.5, 0.5, 11), 18))


def _waves(rng: Generator, points: Array, frequency: float) -> Array:
    phases = points @ rng.normal(0, frequency, (3, 6)) + rng.uniform(0, 7, 6)
    return np.asarray(np.sin(phases).mean(-1))


def lump(rng: Generator) -> Mesh:
    """Return an irregular blob, like a rock or a bag."""
    angles = np.linspace(0, np.pi, 13)
    sphere = _revolved(np.sin(angles), np.cos(angles), 22)
    grid = sphere * (0.45 + rng.uniform(0.1, 0.4) * _waves(rng, sphere, 2.2))[..., None]
    return _faceted(_triangles(grid[::2, ::2])) if rng.random() < 0.25 else _smooth(grid)


def sheet(rng: Generator, *, pleated: bool = False) -> Mesh:
    """Return cloth or rough ground in the x-z plane. Pleats run along z."""
    columns, rows = (60, 5) if pleated else (26, 26)
    x, z = np.meshgrid(np.linspace(-0.5, 0.5, columns), np.linspace(-0.5, 0.5, rows))
    grid = np.stack([x, 0 * x, z], 2)
    stretch = (3, 0, 0.2) if pleated else (1, 0, 1)
    grid[..., 1] = _waves(rng, grid * stretch, rng.uniform(4, 13))
    return _smooth(grid)


def leaves(rng: Generator, count: int, length: float, width_share: float) -> Mesh:
    """Return clumps of diamond-shaped leaves, the inner ones darker."""
    clumps = unit(rng.normal(size=(count // 40 + 3, 3))) * 0.36
    clumps *= rng.uniform(0.3, 1, (len(clumps), 1))
    centres = rng.choice(clumps, count) + rng.normal(0, 0.075, (count, 3))
    along = unit(rng.normal(size=(count, 3))) * rng.uniform(0.3, 0.7, (count, 1)) * length
    across = np.cross(along, unit(rng.normal(size=(count, 3)))) * width_share
    corners = centres[:, None] + np.stack([along, across, -along, -along, -across, along], 1)
    tones = rng.uniform(0.55, 1.4, count) * (0.6 + np.linalg.norm(centres, axis=1))
    return _faceted(corners.reshape(-1, 3, 3), np.repeat(tones, 2))
