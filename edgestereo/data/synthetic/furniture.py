"""Builders of indoor objects. Each adds its object at real size, on y = 0 of a frame."""

from collections.abc import Callable
from itertools import pairwise, product

import numpy as np

from edgestereo.data.synthetic import meshes
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.world import Frame, rotation

Builder = Callable[[Frame], object]
SIDES = (-1, 1)


def primitive(frame: Frame) -> None:
    """Add one simple shape, about a metre high."""
    rng = frame.rng
    shapes: list[Callable[[], meshes.Mesh]] = [
        meshes.box,
        meshes.box,
        lambda: meshes.box(*rng.choice([0.05, 0.5, 1], 2)),
        lambda: meshes.cylinder(20, one_of(rng, (1, 1, 0.7, 0.05))),
        lambda: meshes.ball(one_of(rng, (1, 1, 0.6, 0.3))),
        lambda: meshes.ring(one_of(rng, (0.1, 0.3))),
        lambda: meshes.vase(rng),
        lambda: meshes.lump(rng),
    ]
    size = np.exp(rng.normal(-0.3, 0.4, 3)).clip(0.1, 1.3)
    frame.add(one_of(rng, shapes)(), frame.palette.new(), (0, size[1] / 2, 0), size)


def assembly(frame: Frame) -> None:
    """Add shapes joined by rods, like a machine or a toy."""
    rng, material = frame.rng, frame.palette.new("metal", "plain", "dark")
    joints = rng.uniform((-0.4, 0.1, -0.4), (0.4, 1, 0.4), (rng.integers(3, 8), 3))
    joints[0, 1] = 0
    for start, end in pairwise(joints):
        frame.rod(material, start, end, log_uniform(rng, 0.015, 0.1))
        primitive(frame.at(end, rotation(*rng.uniform(0, 7, 3)), rng.uniform(0.15, 0.5)))


def pile(frame: Frame) -> None:
    """Add a pile of books or cartons."""
    rng, height = frame.rng, 0.0
    thickest = one_of(rng, (0.12, 0.5))
    for _ in range(rng.integers(2, 6)):
        size = rng.uniform((0.45, thickest / 3, 0.35), (0.8, thickest, 0.6))
        layer = frame.at((rng.normal(0, 0.05), height, 0), rotation(rng.normal(0, 0.3)))
        layer.box(frame.palette.new("print", "print", "plain", "wood"), (0, size[1] / 2, 0), size)
        height += size[1]


def potted_plant(frame: Frame) -> None:
    rng, green = frame.rng, frame.palette.new("leaf")
    frame.add(meshes.vase(rng), frame.palette.new(), (0, 0.15, 0), (0.4, 0.3, 0.4))
    height = rng.uniform(0.6, 1.2)
    for _ in range(rng.integers(3, 8)):
        frame.rod(green, (0, 0.2, 0), rng.normal((0, height, 0), 0.2), 0.012)
    length = log_uniform(rng, 0.08, 0.4)
    foliage = meshes.leaves(rng, int(22 / length), length, rng.uniform(0.15, 0.8))
    frame.add(foliage, green, (0, height, 0), (0.9, 1, 0.9))


def lamp(frame: Frame) -> None:
    rng, metal = frame.rng, frame.palette.new("metal", "dark")
    elbow, head = rng.normal((0, 0.8, 0), 0.12), rng.normal((0, 1.4, 0), 0.18)
    frame.add(meshes.cylinder(), metal, (0, 0.02, 0), (0.35, 0.04, 0.35))
    frame.rod(metal, (0, 0, 0), elbow, 0.03)
    frame.rod(metal, elbow, head, 0.025)
    turn = rotation(*rng.normal(0, 0.4, 3))
    frame.add(meshes.cylinder(20, 0.5), frame.palette.new(), head, (0.4, 0.28, 0.4), turn)


def screen(frame: Frame) -> None:
    case = frame.palette.new("dark", "plain")
    frame.box(case, (0, 0.02, 0), (0.5, 0.04, 0.35))
    frame.box(case, (0, 0.25, 0.04), (0.1, 0.5, 0.05))
    frame.box(case, (0, 0.7, 0), (1.3, 0.8, 0.06))
    frame.box(frame.palette.new("glass", "print"), (0, 0.7, 0), (1.2, 0.7, 0.07))


def clutter(frame: Frame, width: float, depth: float, count: int, scale: float = 0.25) -> None:
    """Scatter small objects on a horizontal surface."""
    rng = frame.rng
    builders = *[primitive] * 9, assembly, assembly, pile, pile, potted_plant, lamp, screen
    for x, z in rng.uniform(-0.45, 0.45, (count, 2)) * (width, depth):
        build = one_of(rng, builders)
        build(frame.at((x, 0, z), rotation(rng.uniform(0, 7)), scale * log_uniform(rng, 0.5, 1.5)))


def _legs(frame: Frame, material: int, width: float, height: float, depth: float) -> None:
    rng = frame.rng
    thickness, splay = log_uniform(rng, 0.018, 0.07), one_of(rng, (1, 1, 1.2))
    for x, z in product(np.multiply(SIDES, 0.44 * width), np.multiply(SIDES, 0.44 * depth)):
        frame.rod(material, (x * splay, 0, z * splay), (x, height, z), thickness)
        if splay == 1 and x > 0:
            frame.rod(material, (x, height / 3, z), (-x, height / 3, z), thickness / 2)


def table(frame: Frame, object_count: int = 5, height: float = 0.75) -> None:
    rng, top = frame.rng, frame.palette.new("wood", "wood", "plain", "print", "blank")
    width, depth = rng.uniform(1, 1.9), rng.uniform(0.7, 1.2)
    mesh = meshes.cylinder(32) if rng.random() < 0.2 else meshes.box()
    frame.add(mesh, top, (0, height - 0.02, 0), (width, 0.04, depth))
    legs = one_of(rng, (top, frame.palette.new("metal")))
    _legs(frame, legs, width * 0.9, height - 0.03, depth * 0.9)
    clutter(frame.at((0, height, 0)), width, depth, object_count)


def chair(frame: Frame) -> None:
    rng, material = frame.rng, frame.palette.new("wood", "plain", "metal", "dark")
    width, top = one_of(rng, (0.45, 0.45, 0.5, 1.5)), rng.uniform(0.8, 1.1)
    seat = one_of(rng, (meshes.box(), meshes.ball(0.3)))
    _legs(frame, material, width, 0.44, 0.45)
    frame.add(seat, frame.palette.new(), (0, 0.46, 0), (width, 0.06, 0.46))
    back = rng.uniform(0.06, 0.35)
    frame.add(seat, material, (0, top - back / 2, 0.25), (width, back, 0.05))
    for x in np.linspace(-0.44, 0.44, int(rng.uniform(4.5, 16) * width)) * width:
        frame.rod(material, (x, 0.45, 0.2), (x, top - 0.03, 0.25), 0.022)


def sofa(frame: Frame) -> None:
    rng, cloth = frame.rng, frame.palette.new("rough", "plain", "print")
    seats, soft = int(rng.integers(1, 4)), meshes.ball(one_of(rng, (0.3, 0.45)))
    for x in (np.arange(seats) - (seats - 1) / 2) * 0.62:
        frame.add(soft, cloth, (x, 0.27, 0), (0.66, 0.45, 0.8))
        frame.add(soft, cloth, (x, 0.62, 0.35), (0.66, 0.65, 0.26), rotation(0, 0.15))
        if rng.random() < 0.5:
            turn = rotation(*rng.normal((0, 0.4, 0), 0.3))
            cushion = frame.palette.new()
            frame.add(meshes.ball(0.6), cushion, (x, 0.65, 0.1), (0.42, 0.4, 0.16), turn)
    for side in SIDES:
        frame.add(soft, cloth, (side * (0.31 * seats + 0.08), 0.35, 0), (0.22, 0.66, 0.85))


def shelves(frame: Frame) -> None:
    rng, material = frame.rng, frame.palette.new("wood", "blank", "metal")
    width, height = rng.uniform(0.7, 1.8), rng.uniform(1, 2.2)
    side_depth = one_of(rng, (0.04, 0.37))
    for side in SIDES:
        frame.box(material, (side * width / 2, height / 2, 0), (0.03, height, side_depth))
    covers = [frame.palette.new("print", "plain") for _ in range(5)]
    for y in np.arange(0.08, height, rng.uniform(0.33, 0.5)):
        frame.box(material, (0, y - 0.012, 0), (width, 0.025, 0.35))
        if rng.random() < 0.5:
            clutter(frame.at((0, y, 0)), width, 0.1, int(rng.integers(1, 5)), 0.2)
            continue
        edges = np.cumsum(rng.uniform(0.025, 0.09, rng.integers(5, 26))) - width / 2
        for start, end in pairwise(edges[edges < width / 2]):
            size = (0.95 * (end - start), rng.uniform(0.17, 0.3), rng.uniform(0.15, 0.3))
            frame.box(one_of(rng, covers), ((start + end) / 2, y + size[1] / 2, 0), size)


def cabinet(frame: Frame) -> None:
    rng, material = frame.rng, frame.palette.new("wood", "blank", "plain")
    width, height, handle = rng.uniform(0.5, 1.6), rng.uniform(0.6, 1.9), frame.palette.new("metal")
    frame.box(material, (0, height / 2, 0), (width, height, 0.5))
    rows, columns = rng.integers(1, 5), rng.integers(1, 4)
    for row, column in product(range(rows), range(columns)):
        x, y = ((column + 0.5) / columns - 0.5) * width, (row + 0.5) / rows * height
        frame.box(material, (x, y, -0.26), (width / columns - 0.02, height / rows - 0.02, 0.02))
        frame.box(handle, (x, y, -0.29), (0.12, 0.015, 0.02))
    clutter(frame.at((0, height, 0)), width, 0.3, int(rng.integers(4)))


def rack(frame: Frame) -> None:
    """Add a ladder, a grille or a clothes horse."""
    rng, material = frame.rng, frame.palette.new("metal", "wood", "plain")
    width, height = rng.uniform(0.2, 0.6), rng.uniform(0.8, 2)
    frame = frame.at((0, 0, 0), rotation(0, rng.normal(0, 0.2)))
    thickness = log_uniform(rng, 0.008, 0.04)
    for x in np.linspace(-width, width, one_of(rng, (2, 2, 5, 10))):
        frame.rod(material, (x, 0, 0), (x, height, 0), 1.4 * thickness)
    for y in np.linspace(0.1, height, rng.integers(3, 14)):
        frame.rod(material, (-width, y, 0), (width, y, 0), thickness)


def bicycle(frame: Frame) -> None:
    rng, palette = frame.rng, frame.palette
    paint, rubber, metal = palette.new("paint"), palette.new("dark"), palette.new("metal")
    heavy = one_of(rng, (1, 1, 3))
    rear, front, crank = (-0.55, 0.35, 0), (0.55, 0.35, 0), (-0.1, 0.3, 0)
    saddle, stem = (-0.25, 0.9, 0), (0.38, 0.98, 0)
    for hub in (rear, front):
        tyre = meshes.ring(0.07 * heavy)
        frame.add(tyre, rubber, hub, (0.7, 0.045 * heavy, 0.7), rotation(0, np.pi / 2))
        for angle in np.arange(7) * np.pi / 7:
            spoke = 0.32 * np.array([np.cos(angle), np.sin(angle), 0])
            frame.rod(metal, hub - spoke, hub + spoke, 0.006 * heavy)
    for start, end in pairwise((crank, rear, saddle, crank, stem, saddle, stem, front)):
        frame.rod(paint, start, end, rng.uniform(0.025, 0.04) * heavy)
    frame.rod(metal, (0.38, 1, -0.3), (0.38, 1, 0.3), 0.025)
    frame.add(meshes.ball(), rubber, saddle, (0.28 * heavy, 0.08 * heavy, 0.15 * heavy))
    if heavy > 1:
        assembly(frame.at((0, 0.2, 0), scale=0.6))


def person(frame: Frame) -> None:
    rng, palette, limb = frame.rng, frame.palette, meshes.ball(0.7, 6)
    shirt, trousers = palette.new("plain", "print", "rough"), palette.new("dark", "rough")
    frame.add(meshes.ball(0.6), shirt, (0, 1.17, 0), (0.42, 0.66, 0.26))
    frame.add(meshes.ball(), palette.new("wood"), (0, 1.62, 0), (0.18, 0.25, 0.2))
    stride = rng.normal(0, 0.25)
    for side in SIDES:
        hip = frame.at((0.1 * side, 0.95, 0), rotation(0, side * stride))
        hip.add(limb, trousers, (0, -0.47, 0), (0.17, 1, 0.18))
        shoulder = frame.at((0.23 * side, 1.45, 0), rotation(0, rng.normal(0, 0.5), 0.15 * side))
        shoulder.add(limb, shirt, (0, -0.32, 0), (0.1, 0.7, 0.11))


def cloth(frame: Frame) -> None:
    """Add a curtain, or a crumpled hanging sheet."""
    rng, material = frame.rng, frame.palette.new("print", "plain", "rough", "tiles")
    size = rng.uniform((0.7, 0.1, 1.2), (1.8, 0.3, 2.4))
    mesh = meshes.sheet(rng, pleated=rng.random() < 0.6)
    frame.add(mesh, material, (0, size[2] / 2, 0), size, rotation(0, np.pi / 2))


AGAINST_WALLS: tuple[Builder, ...] = (shelves, shelves, cabinet, cabinet, sofa, cloth, rack, table)
FREE_STANDING: tuple[Builder, ...] = (
    table, table, chair, chair, chair, sofa, potted_plant, potted_plant, lamp, pile, pile,
    primitive, primitive, assembly, rack, bicycle, person, shelves,
)  # fmt: skip
