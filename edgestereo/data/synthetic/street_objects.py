"""Builders of outdoor objects. Each adds its object at real size, on y = 0 of a frame."""

from itertools import pairwise, product

import numpy as np

from edgestereo.data.synthetic import meshes
from edgestereo.data.synthetic.furniture import SIDES
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.world import Frame, Vector, rotation
from edgestereo.formats.arrays import Array


def vehicle(frame: Frame) -> None:
    """Add a car, van or lorry that points along z."""
    rng, palette = frame.rng, frame.palette
    paint, glass, dark = palette.new("paint"), palette.new("glass"), palette.new("dark")
    lamps, plate, hubs = palette.new("plain"), palette.new("print"), palette.new("metal")
    width, length, waist = rng.uniform((1.65, 3.7, 0.85), (1.9, 4.9, 1.1))
    body = meshes.ball(one_of(rng, (0.2, 0.3, 0.4)), 12)
    frame.add(body, paint, (0, waist / 2 + 0.1, 0), (width, waist - 0.2, length))
    cabin = np.array([0.9 * width, rng.uniform(0.5, 0.8), rng.uniform(0.55, 0.78) * length])
    top = np.array([0.8, 1, one_of(rng, (0.5, 0.6, 0.75))])
    above = frame.at((0, waist - 0.08, -0.06 * length))
    above.add(meshes.box(top[0], top[2]), glass, (0, cabin[1] / 2, 0), cabin)
    above.add(body, paint, (0, cabin[1], 0), cabin * top * (1.08, 0.18, 1.1))
    for x, z in product(SIDES, (-1, 0, 1)):
        foot = cabin * (x, 0, z) / 2
        above.rod(paint, foot, foot * top + (0, cabin[1], 0), 0.1)
    for x, z in product(SIDES, SIDES):
        axle, turn = (x * (width / 2 - 0.1), 0.32, z * 0.3 * length), rotation(0, 0, np.pi / 2)
        frame.add(meshes.cylinder(14), dark, axle, (0.66, 0.24, 0.66), turn)
        frame.add(meshes.cylinder(8), hubs, axle, (0.4, 0.26, 0.4), turn)
        corner = (x * 0.32 * width, waist - 0.24, z * (length / 2 - 0.12))
        frame.add(meshes.ball(0.5, 4), lamps, corner, (0.42, 0.18, 0.26))
    for side in SIDES:
        frame.box(plate, (0, 0.55, side * length / 2), (0.5, 0.12, 0.04))
        frame.box(dark, (0, 0.34, side * (length / 2 - 0.14)), (0.8 * width, 0.16, 0.26))
        frame.box(paint, (side * (width / 2 + 0.06), waist + 0.05, 0.2 * length), (0.2, 0.12, 0.08))
    if rng.random() < 0.15:
        load = (width + 0.1, rng.uniform(1.4, 2.6), 0.75 * length)
        frame.box(palette.new("blank", "print"), (0, 0.65 + load[1] / 2, -0.14 * length), load)


def bush(frame: Frame, leaf_count: int = 900) -> None:
    """Add a bush about a metre across."""
    rng, green = frame.rng, frame.palette.new("leaf")
    size = rng.uniform(0.9, 1.4, 3)
    if rng.random() < 0.7:
        core = meshes.lump(rng)._replace(tones=0.6)
        frame.add(core, green, (0, 0.45, 0), size * rng.uniform(0.4, 0.72))
    length = rng.uniform(1.8, 3.2) / leaf_count**0.5
    frame.add(meshes.leaves(rng, leaf_count, length, 0.8), green, (0, 0.45, 0), size)


def tree(frame: Frame, leaf_count: int = 1300) -> None:
    rng, bark = frame.rng, frame.palette.new("rough", "wood", "dark")
    fork, thickness = rng.normal((0, 2.6, 0), (0.2, 0.5, 0.2)), log_uniform(rng, 0.16, 0.55)
    size = (thickness, fork[1], thickness)
    frame.add(meshes.cylinder(10, 0.7), bark, (0, fork[1] / 2, 0), size)
    bare = rng.random() < 0.2

    def branch(start: Array, heading: Array, thickness: float, splits: int) -> None:
        end = start + heading
        frame.rod(bark, start, end, thickness)
        for _ in range(rng.integers(2, 4) if splits else 0):
            branch(end, 0.7 * heading + rng.normal(0, 0.45, 3), 0.6 * thickness, splits - 1)

    branch(fork * (0, 0.6, 0), fork * (1, 0.6, 1), 0.7 * thickness, 4 if bare else 2)
    if not bare:
        bush(frame.at(fork, scale=rng.uniform(2.5, 5.5)), leaf_count)


def post(frame: Frame) -> None:
    """Add a bollard, sign or street lamp."""
    rng, metal = frame.rng, frame.palette.new("metal", "plain")
    height = one_of(rng, (1, 2.6, 3.2, 6)) * rng.uniform(0.8, 1.2)
    frame.rod(metal, (0, 0, 0), (0, height, 0), log_uniform(rng, 0.05, 0.16))
    if height > 4.5:
        tip = (rng.uniform(-2, 2), height + 0.3, 0)
        frame.rod(metal, (0, height, 0), tip, 0.07)
        frame.add(meshes.ball(0.6, 4), metal, tip, (0.7, 0.18, 0.3))
    elif height > 2:
        mesh = one_of(rng, (meshes.box(), meshes.cylinder(), meshes.cylinder(3)))
        face = frame.palette.new("print", "plain")
        size = rng.uniform((0.5, 0.02, 0.5), (1, 0.04, 0.9))
        frame.add(mesh, face, (0, height - 0.2, -0.1), size, rotation(0, np.pi / 2))


def cable(frame: Frame, start: Vector, end: Vector, thickness: float) -> None:
    along = np.linspace(0, 1, 11)
    points = np.linspace(start, end, 11)
    length = np.linalg.norm(points[-1] - points[0])
    points[:, 1] -= along * (1 - along) * length * frame.rng.uniform(0, 0.5)
    material = frame.palette.new("dark", "dark", "plain")
    for first, second in pairwise(points):
        frame.rod(material, first, second, thickness)


def fence(frame: Frame, length: float = 5) -> None:
    """Add pickets, railings, a crash barrier or a wall, along z."""
    rng, material = frame.rng, frame.palette.new("metal", "wood", "plain", "dark")
    height, style = rng.uniform(0.7, 1.9), rng.random()
    if style < 0.2:
        frame.box(frame.palette.new("tiles", "rough"), (0, height / 2, 0), (0.3, height, length))
        return
    pitch = log_uniform(rng, 0.12, 0.35) if style < 0.65 else rng.uniform(1, 2.5)
    picket = pitch * rng.uniform(0.15, 0.6) if style < 0.65 else 0.08
    for z in np.arange(-length / 2, length / 2, pitch):
        frame.box(material, (0, height / 2, z), (0.035, height, picket))
    rail = log_uniform(rng, 0.03, 0.07 if style < 0.65 else 0.25)
    for y in np.linspace(0.92 * height, 0.2, rng.integers(1, 5)):
        frame.box(material, (0.03, y, 0), (0.04, rail, length))


def building(frame: Frame, length: float = 10) -> None:
    """Add a block with windows, 8 m along x and `length` along z."""
    rng, palette = frame.rng, frame.palette
    wall, trim = palette.new("tiles", "rough", "blank", "tiles"), palette.new("blank", "plain")
    glass, floors = palette.new("glass"), one_of(rng, (1, 1, 2, 2, 3, 5))
    height = 3.0 * floors + 0.5
    frame.box(wall, (0, height / 2, 0), (8, height, length))
    if rng.random() < 0.6:
        roof = meshes.box(0.02, one_of(rng, (1, 0.6)))
        frame.add(roof, palette.new("tiles", "dark"), (0, height + 1.4, 0), (9, 2.8, length + 0.6))
    pitch, window = rng.uniform(2, 3.5), rng.uniform((0.8, 1.1), (1.7, 1.8))
    sill = one_of(rng, (0.2, 0.3, 1.6))
    # Each box passes through the block, and so shows on two walls.
    for turn, span, through in ((0.0, 8, length), (np.pi / 2, length, 8)):
        walls, count = frame.at((0, 0, 0), rotation(turn)), int(span / pitch)
        columns = (np.arange(count) - (count - 1) / 2) * pitch
        for x, y in product(columns, 1.9 + 3 * np.arange(min(floors, 3))):
            walls.box(glass, (x, y, 0), (*window, through + 0.04))
            walls.box(trim, (x, y, 0), (0.08, window[1], through + 0.1))
            walls.box(trim, (x, y - window[1] / 2, 0), (window[0] + 0.3, 0.12, through + sill))
