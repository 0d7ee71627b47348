"""Random 3D scenes around a camera: rooms, table tops, streets, parks and floating objects."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic import furniture, meshes, street_objects
from edgestereo.data.synthetic.furniture import SIDES, Builder
from edgestereo.data.synthetic.materials import Palette
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.world import Camera, Frame, Lights, World, rotation
from edgestereo.formats.arrays import Array, Size

# Makes a camera above the origin from a height in metres, a yaw and a pitch.
_Aim = Callable[[float, float, float], Camera]
_SUN_DISTANCE_M, _GROUND_SIDE_M = 2000, 3000
_FLOATING: tuple[Builder, ...] = (
    *[furniture.primitive] * 8, *[furniture.assembly] * 2, furniture.chair, furniture.rack,
    furniture.potted_plant, furniture.cloth, furniture.bicycle, furniture.pile, furniture.lamp,
)  # fmt: skip


def random_world(rng: Generator, size: Size, focal_px: float) -> World:
    def aim(height_m: float, yaw: float, pitch: float) -> Camera:
        roll = rng.normal(0, one_of(rng, (0.01, 0.02, 0.1)))
        return Camera(np.array([0, height_m, 0]), rotation(yaw, pitch, roll), focal_px, size)

    layouts = [_room] * 6 + [_table_top] * 3 + [_street] * 7 + [_park] * 3 + [_floating_objects] * 2
    return one_of(rng, layouts)(Frame(rng, Palette(rng)), aim)


def _point_in_view(rng: Generator, camera: Camera, depth_m: float) -> Array:
    x_px, y_px = rng.uniform(-0.03, 1.08, 2) * camera.size
    ray = camera.rays(np.array([x_px]), np.array([y_px]))[:, 0]
    return np.asarray(camera.position_m + ray * depth_m)


def _place(frame: Frame, camera: Camera, build: Builder, depth_m: float, scale: float = 1) -> None:
    """Build an object on the ground, in the camera's field of view."""
    place = _point_in_view(frame.rng, camera, depth_m) * (1, 0, 1)
    build(frame.at(place, rotation(frame.rng.uniform(0, 7)), scale * frame.rng.uniform(0.8, 1.2)))


def _scatter(frame: Frame, camera: Camera, count: int, near_m: float, far_m: float) -> None:
    rng = frame.rng
    for depth_m in rng.uniform(near_m, far_m, count):
        scale = depth_m * log_uniform(rng, 40, 190) / camera.focal_px
        turn = rotation(*rng.uniform(0, 7, 3))
        one_of(rng, _FLOATING)(frame.at(_point_in_view(rng, camera, depth_m), turn, scale))


def _tint(rng: Generator) -> Array:
    return np.asarray(np.exp(rng.normal(0, 0.07) * np.array([1, 0, -1])))


def _build_room(frame: Frame, camera: Camera, depth_m: float) -> Lights:
    """Add walls, floor, ceiling and fittings, with the far wall at z = `depth_m`."""
    rng, palette = frame.rng, frame.palette
    left_m, right_m = rng.uniform(0.2, 0.8, 2) * depth_m + 0.6
    width_m, height_m = left_m + right_m, rng.uniform(2.5, 3 + depth_m / 6)
    room, length_m = frame.at(((right_m - left_m) / 2, 0, depth_m / 2 - 1)), depth_m + 2
    floor = palette.new("wood", "tiles", "rough", "tiles", "road", "print")
    room.box(floor, (0, -0.1, 0), (width_m + 1, 0.2, length_m + 1))
    ceiling = palette.new("blank", "tiles")
    room.box(ceiling, (0, height_m + 0.1, 0), (width_m + 1, 0.2, length_m + 1))
    if rng.random() < 0.3:
        rug = palette.new("print", "rough")
        room.box(rug, (0, 0, 0.5), rng.uniform((1, 0.02, 1), (3, 0.04, 3)))
    paint, trim = palette.new("blank", "blank", "rough", "tiles"), palette.new("blank", "wood")
    for quarter in range(4):
        span_m, away_m = (length_m, width_m) if quarter % 2 else (width_m, length_m)
        wall = room.at((0, 0, 0), rotation(quarter * np.pi / 2)).at((0, 0, away_m / 2))
        material = paint if rng.random() < 0.65 else palette.new("print", "tiles", "plain", "wood")
        wall.box(material, (0, height_m / 2, 0.1), (span_m + 1, height_m + 1, 0.2))
        wall.box(trim, (0, 0.05, 0), (span_m, 0.1, 0.04))
        if quarter != 2:
            _furnish_wall(wall, span_m, height_m, trim)
    for _ in range(rng.poisson(0.7)):
        ends = [_point_in_view(rng, camera, rng.uniform(0.3, 1) * depth_m) for _ in range(2)]
        street_objects.cable(frame, 2 * ends[0] - ends[1], ends[1], log_uniform(rng, 0.005, 0.02))
    size_m = width_m, height_m, length_m
    lamp_m = room.origin_m + rng.uniform((-0.4, 0.6, -0.45), (0.4, 0.92, 0.2)) * size_m
    ambient = _tint(rng) * log_uniform(rng, 0.3, 1.4)
    return Lights(lamp_m, _tint(rng), log_uniform(rng, 0.01, 0.15), ambient, 0.8, ambient, ambient)


def _furnish_wall(wall: Frame, span_m: float, height_m: float, trim: int) -> None:
    rng, palette = wall.rng, wall.palette
    for x in rng.uniform(-0.5, 0.5, rng.poisson(0.5 * span_m)) * span_m:
        # A picture, a board, a mirror or a door.
        size = rng.uniform((0.3, 0.3, 0.02), (1.3, 1.1, 0.1))
        y = rng.uniform(1, 2)
        if rng.random() < 0.25:
            size[:2], y = (0.9, 2.05), 1.0
        wall.box(trim, (x, y, 0), size + np.array([0.1, 0.1, -0.01]))
        wall.box(palette.new("print", "print", "print", "glass", "wood", "blank"), (x, y, 0), size)
    for x in rng.uniform(-0.5, 0.5, min(rng.poisson(0.45 * span_m), 4)) * span_m:
        one_of(rng, furniture.AGAINST_WALLS)(wall.at((x, 0, -rng.uniform(0.25, 0.45))))
    for _ in range(rng.poisson(1.0)):
        # Pipes, pillars and beams.
        x, y, z = rng.uniform((-span_m / 2, 0.3, -0.3), (span_m / 2, height_m, -0.05))
        material, thickness = palette.new("metal", "blank", "rough"), log_uniform(rng, 0.03, 0.35)
        if rng.random() < 0.5:
            wall.rod(material, (-span_m / 2, y, z), (span_m / 2, y, z), thickness / 2)
        else:
            mesh = one_of(rng, (meshes.box(), meshes.cylinder()))
            wall.add(mesh, material, (x, height_m / 2, z), (thickness, height_m, thickness))


def _room(frame: Frame, aim: _Aim) -> World:
    rng = frame.rng
    depth_m, height_m = log_uniform(rng, 3.5, 11), rng.uniform(0.4, 1.8)
    pitch = (height_m - 0.8) / (0.6 * depth_m) + rng.normal(0, 0.07)
    camera = aim(height_m, rng.normal(0, 0.4), pitch)
    lights = _build_room(frame, camera, depth_m)
    for _ in range(rng.integers(4, 7 + int(depth_m))):
        _place(frame, camera, one_of(rng, furniture.FREE_STANDING), rng.uniform(2, depth_m))
    if rng.random() < 0.35:
        _scatter(frame, camera, int(rng.integers(2, 10)), 0.35 * depth_m, 0.8 * depth_m)
    return World(frame.parts, frame.palette, lights, camera)


def _table_top(frame: Frame, aim: _Aim) -> World:
    rng = frame.rng
    distance_m, pitch = rng.uniform(1.1, 2), rng.uniform(0.05, 0.7)
    camera = aim(0.88 + distance_m * np.sin(pitch), rng.normal(0, 0.4), pitch)
    lights = _build_room(frame, camera, distance_m + rng.uniform(0.6, 2.5))
    centre_m = (camera.position_m + camera.axes[:, 2] * distance_m) * (1, 0, 1)
    furniture.table(frame.at(centre_m, rotation(rng.normal(0, 0.5))), int(rng.integers(10, 32)))
    for _ in range(rng.integers(1, 5)):
        build = one_of(rng, furniture.FREE_STANDING)
        _place(frame, camera, build, distance_m + rng.uniform(0.9, 2))
    return World(frame.parts, frame.palette, lights._replace(reach_m=0.3), camera)


def _daylight(rng: Generator) -> Lights:
    sun_m = rotation(rng.uniform(0, 7), -rng.uniform(0.3, 1.2))[:, 2] * _SUN_DISTANCE_M
    sunny = rng.random() < 0.65
    sun = _tint(rng) * (log_uniform(rng, 2, 10) if sunny else rng.uniform(0.1, 0.6))
    level = (1 + 0.5 * sun.mean()) * _tint(rng)
    if rng.random() < 0.45:  # an overexposed sky
        horizon = zenith = level * rng.uniform(1.5, 4)
    elif sunny:
        horizon = level * rng.uniform(0.45, 1.1) * np.array([0.8, 0.93, 1.1])
        zenith = horizon * np.array([0.25, 0.45, 0.85]) ** rng.uniform(0.4, 1.3)
    else:
        horizon = level * rng.uniform(0.45, 1)
        zenith = horizon * rng.uniform(0.6, 1.3)
    ambient = _tint(rng) * ((0.85, 1, 1.2) if sunny else 1)
    return Lights(sun_m, sun, 0.006 if sunny else 0.15, ambient, 2.5, horizon, zenith)


def _landscape(frame: Frame, camera: Camera, *ground: str) -> None:
    """Add ground up to the horizon, with distant trees and houses."""
    rng = frame.rng
    frame.box(frame.palette.new(*ground), (0, -0.52, 0), (_GROUND_SIDE_M, 1, _GROUND_SIDE_M))
    for _ in range(rng.integers(4, 22)):
        if rng.random() < 0.2:
            _place(frame, camera, street_objects.building, rng.uniform(60, 160))
        else:
            far_bush = partial(street_objects.bush, leaf_count=150)
            _place(frame, camera, far_bush, rng.uniform(50, 160), rng.uniform(6, 22))


def _street(frame: Frame, aim: _Aim) -> World:
    rng, palette = frame.rng, frame.palette
    driving = rng.random() < 0.75
    if driving:
        yaw = rng.normal(0, one_of(rng, (0.04, 0.3)))
        camera = aim(rng.uniform(1.4, 1.8), yaw, rng.uniform(-0.03, 0.08))
    else:
        camera = aim(log_uniform(rng, 0.4, 3), rng.normal(0, 0.7), rng.normal(0.02, 0.1))
    _landscape(frame, camera, "grass", "grass", "rough", "road")
    kerbs_m = (-rng.uniform(3, 8), rng.uniform(2, 5.5))
    road = (kerbs_m[1] - kerbs_m[0], 0.2, _GROUND_SIDE_M / 2)
    frame.box(palette.new(*["road"] * 6, "tiles"), (sum(kerbs_m) / 2, -0.1, 0), road)
    white = palette.new("blank")
    for x in (kerbs_m[0] + 0.3, rng.uniform(-2, -1), kerbs_m[1] - 0.3):
        dash_m = one_of(rng, (0, 1.5, 3, 8))
        for z in np.arange(rng.uniform(0, 5), 110, 8) if dash_m else ():
            frame.box(white, (x, 0, z), (0.14, 0.006, dash_m))
    for side, kerb_m in zip(SIDES, kerbs_m, strict=True):
        _roadside(frame.at((kerb_m, 0, 0)), side)
    for z in np.cumsum(rng.uniform(6, 22, rng.integers(4))) + 2:
        heading = one_of(rng, (0, 0, np.pi, rng.uniform(0, 7)))
        street_objects.vehicle(frame.at((rng.uniform(*kerbs_m) * 0.6, 0, z), rotation(heading)))
    for _ in range(rng.poisson(1.2)):
        build = one_of(rng, (furniture.person, furniture.bicycle, street_objects.post))
        _place(frame, camera, build, rng.uniform(5, 25))
    for z in rng.uniform(10, 40, rng.poisson(0.7)):
        street_objects.cable(frame, (-12, 6, z), (12, 6, z + rng.normal(0, 12)), 0.04)
    baseline_m = rng.uniform(0.35, 0.7) if driving else None
    return World(frame.parts, palette, _daylight(rng), camera, baseline_m)


def _roadside(kerb: Frame, side: int) -> None:
    rng, path_m = kerb.rng, kerb.rng.uniform(1, 3.5)
    if rng.random() < 0.75:
        paving = kerb.palette.new("tiles", "road", "rough")
        kerb.box(paving, (side * path_m / 2, 0, 100), (path_m, 0.24, 240))
    if rng.random() < 0.55:
        for z in np.cumsum(rng.uniform(5, 10, rng.integers(2, 6))):
            turn = rotation(rng.normal(0, 0.05))
            street_objects.vehicle(kerb.at((side * rng.uniform(0, 0.6), 0.02, z), turn))
    for z in rng.uniform(4, 50, rng.integers(1, 6)):
        street_objects.post(kerb.at((side * rng.uniform(0.2, path_m), 0, z)))
    if rng.random() < 0.5:
        length_m = rng.uniform(8, 25)
        centre = side * path_m, 0, length_m / 2 + rng.uniform(2, 10)
        street_objects.fence(kerb.at(centre), length_m)
    built_share, z = one_of(rng, (0.0, 0.3, 0.9)), rng.uniform(0, 8)
    while z < 70:
        length_m, x = rng.uniform(7, 15), side * (path_m + log_uniform(rng, 0.3, 6))
        if rng.random() < built_share:
            street_objects.building(kerb.at((x + side * 4, 0, z + length_m / 2)), length_m)
        else:
            leaf_count = int(40_000 / (z + 14))
            if rng.random() < 0.75:
                street_objects.tree(kerb.at((x, 0, z + 3), scale=rng.uniform(0.7, 1.4)), leaf_count)
            if rng.random() < 0.7:
                scale = rng.uniform(1, 3.5)
                street_objects.bush(kerb.at((x, 0, z + 6), scale=scale), leaf_count // 2)
        z += length_m


def _park(frame: Frame, aim: _Aim) -> World:
    """Lay out a garden, yard, playground or wood."""
    rng = frame.rng
    camera = aim(rng.uniform(0.4, 1.9), rng.uniform(0, 7), rng.normal(0.06, 0.12))
    _landscape(frame, camera, "grass", "rough", "tiles", "road")
    if rng.random() < 0.5:
        centre_m = camera.axes[:, 2] * (12, 0, 12)
        size = (30, rng.uniform(0.3, 1.5), 30)
        frame.add(meshes.sheet(rng), frame.palette.new("grass", "rough"), centre_m, size)
    for _ in range(rng.integers(4)):
        _place(frame, camera, street_objects.building, rng.uniform(12, 26))
    for _ in range(one_of(rng, (1, 3, 9))):
        _place(frame, camera, street_objects.tree, log_uniform(rng, 4, 25))
    builders: tuple[Builder, ...] = (
        *[street_objects.bush] * 5, *[street_objects.fence] * 3, *[street_objects.post] * 2,
        *furniture.FREE_STANDING,
    )  # fmt: skip
    for _ in range(rng.integers(5, 15)):
        _place(frame, camera, one_of(rng, builders), log_uniform(rng, 3, 16), rng.uniform(1, 1.4))
    if rng.random() < 0.25:
        _place(frame, camera, street_objects.vehicle, rng.uniform(6, 14))
    return World(frame.parts, frame.palette, _daylight(rng), camera)


def _floating_objects(frame: Frame, aim: _Aim) -> World:
    """Lay out objects that float in a room, or above open ground."""
    rng = frame.rng
    camera = aim(rng.uniform(1.2, 2.2), rng.normal(0, 0.4), rng.normal(0.03, 0.12))
    if rng.random() < 0.7:
        lights = _build_room(frame, camera, 7)
    else:
        lights = _daylight(rng)
        _landscape(frame, camera, "grass", "rough", "tiles", "print")
    _scatter(frame, camera, int(rng.integers(15, 50)), rng.uniform(1.5, 3.5), 6.5)
    return World(frame.parts, frame.palette, lights, camera)
