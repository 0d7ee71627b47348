"""Laying out a procedural scene: a backdrop, often a floor and a side wall, and objects."""

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.flat.lighting import cast_shadow, shade_as_round
from edgestereo.data.synthetic.flat.outlines import draw_outline
from edgestereo.data.synthetic.flat.rendering import Plane, Reflection, Surface
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.textures import TextureSampler, smooth_noise
from edgestereo.formats.arrays import Array, FloatMap, Size, size_of

_SMALLEST_NEAREST_PX = 7
_FARTHEST_PX = 0.05
_PLAIN_WALL_CHANCE = 0.3


class Layout:
    """Generates one scene's surfaces. A few are deliberately past `max_disparity_px`."""

    sky_px = float("nan")  # the backdrop's disparity, if it is drawn as blank sky

    def __init__(
        self, rng: Generator, textures: TextureSampler, size: Size, max_disparity_px: int
    ) -> None:
        self._rng, self._textures, self._size = rng, textures, size
        self._range_px = max_disparity_px
        smallest_px = max_disparity_px / 2 if rng.random() < 0.2 else _SMALLEST_NEAREST_PX
        self._near_px = log_uniform(rng, smallest_px, max_disparity_px)
        self._far_px = self._near_px * rng.uniform(0.01, 0.9) ** 1.6
        self._margin_px = int(self._near_px / 2) + 2
        self._ground: Plane | None = None

    def surfaces(self, too_near_share: float) -> list[Surface]:
        rng = self._rng
        surfaces = [self._backdrop()]
        if rng.random() < 0.6:
            surfaces.append(self._floor())
        if rng.random() < 0.3:
            surfaces.append(self._side_wall())
        room = list(surfaces)
        density = (self._size.width * self._size.height / 2**15) ** 0.6
        count = int(log_uniform(rng, 4, 26) * density)
        disparities_px = rng.uniform(self._far_px, self._near_px, count)
        for disparity_px in np.sort(disparities_px):
            surfaces += self._random_object(float(disparity_px), surfaces[-1])
            if rng.random() < 0.2:
                cast_shadow(rng, surfaces[-1], one_of(rng, room))
        if rng.random() < too_near_share:
            too_near_px = self._range_px * rng.uniform(1.05, 1.7)
            surfaces.append(self._object(too_near_px, surfaces[-1], smallest_px=70))
        return surfaces

    @property
    def _padded_size(self) -> Size:
        return Size(self._size.width + 2 * self._margin_px, self._size.height)

    def _plane(self, size: Size, centre_px: float, per_column: float, per_row: float) -> Plane:
        """Return a plane through a patch's centre, flattened until its disparity is positive."""
        swing_px = (abs(per_column) * size.width + abs(per_row) * size.height) / 2
        flatten = min(1, 0.7 * centre_px / (swing_px + 1e-6))
        per_column, per_row = per_column * flatten, per_row * flatten
        corner_px = centre_px - (per_column * size.width + per_row * size.height) / 2
        return Plane(corner_px, per_column, per_row)

    def _backdrop(self) -> Surface:
        rng, size = self._rng, self._padded_size
        if rng.random() < 0.12:
            sky = rng.uniform(170, 300) * np.exp(rng.normal(0, 0.08, 3))
            clouds = smooth_noise(rng, size, 60)[..., None] * log_uniform(rng, 0.5, 12)
            self.sky_px = far_px = _FARTHEST_PX + self._far_px * rng.random()
            return Surface(-self._margin_px, 0, (sky + clouds).astype(np.float32), Plane(far_px))
        slopes = rng.normal(0, log_uniform(rng, 0.005, 0.1), 2)
        plane = self._plane(size, self._far_px + _FARTHEST_PX, *slopes)
        colours = self._wall_colours()
        relief_px = self._relief(size, self._far_px)
        return Surface(-self._margin_px, 0, colours, plane, relief_px=relief_px)

    def _floor(self) -> Surface:
        rng, size = self._rng, self._padded_size
        horizon_row = rng.uniform(-0.3, 0.8) * size.height
        max_slope = (self._near_px - self._far_px) / (size.height - horizon_row)
        per_row = min(max_slope * rng.uniform(0.6, 1), rng.uniform(0.3, 0.55))
        per_column = rng.normal(0, 0.04) * per_row
        corner_px = self._far_px - per_row * horizon_row - per_column * size.width / 2
        self._ground = Plane(corner_px, per_column, per_row)
        # Texture shrinks towards the horizon, as on real ground.
        growth = rng.uniform(0, 2.5) / size.height
        warp = np.array([[2, 0, -size.width], [0, 2 + growth * size.height, 0], [0, growth, 1]])
        colours = self._wall_colours(warp if rng.random() < 0.7 else None)
        gloss = self._reflection(colours, self._far_px) if rng.random() < 0.08 else None
        return Surface(-self._margin_px, 0, colours, self._ground, reflection=gloss)

    def _side_wall(self) -> Surface:
        rng, size = self._rng, self._padded_size
        span_px = rng.uniform(0.2, 0.9) * size.width
        slope = min((self._near_px - self._far_px) / span_px * rng.uniform(0.5, 1), 0.4)
        plane = (
            Plane(self._far_px + slope * span_px, -slope)
            if rng.random() < 0.5
            else Plane(self._far_px - slope * (size.width - span_px), slope)
        )
        return Surface(-self._margin_px, 0, self._wall_colours(), plane)

    def _wall_colours(self, warp: Array | None = None) -> Array:
        plain = self._rng.random() < _PLAIN_WALL_CHANCE
        return self._textures.paint(self._rng, self._padded_size, warp, plain=plain)

    def _random_object(self, disparity_px: float, previous: Surface) -> list[Surface]:
        chance = self._rng.random()
        if chance < 0.04:
            return self._bush(disparity_px)
        if chance < 0.09:
            return [self._barrier(disparity_px)]
        return [self._object(disparity_px, previous)]

    def _random_position(self, size: Size) -> tuple[int, int]:
        """Return the column and row of a patch whose centre is in the frame."""
        column, row = self._rng.uniform(0, self._size) - np.divide(size, 2)
        return int(column), int(row)

    def _bush(self, disparity_px: float) -> list[Surface]:
        """Return three layers of similar leaves, the deeper ones darker."""
        rng = self._rng
        size = Size(*(int(log_uniform(rng, 40, 150)) for _ in range(2)))
        place, colours = self._random_position(size), self._textures.paint(rng, size)
        thickness = log_uniform(rng, 0.05, 0.35)
        return [
            Surface(
                *place,
                cv2.flip(colours, flip) * np.float32(1 - depth * rng.uniform(0, 0.6)),
                self._plane(size, disparity_px * (1 - thickness * depth), *rng.normal(0, 0.03, 2)),
                alpha=draw_outline(rng, size, "leaves"),
            )
            for flip, depth in ((-1, 1), (0, 0.5), (1, 0))
        ]

    def _barrier(self, disparity_px: float) -> Surface:
        """Return a long fence or railing that recedes into the distance."""
        rng = self._rng
        size = Size(int(rng.uniform(0.4, 1.1) * self._size.width), int(log_uniform(rng, 16, 90)))
        reach_px = min(disparity_px, max(self._range_px - disparity_px, 0))
        plane = self._plane(size, disparity_px, rng.uniform(-1, 1) * reach_px / size.width, 0)
        alpha = draw_outline(rng, size, "barrier")
        colours = shade_as_round(rng, self._textures.paint(rng, size, plain=True), alpha)
        return Surface(*self._random_position(size), colours, plane, alpha)

    def _object(self, disparity_px: float, previous: Surface, smallest_px: float = 12) -> Surface:
        rng, frame = self._rng, self._size
        pole = smallest_px < 20 and rng.random() < 0.16
        extent_px = log_uniform(rng, smallest_px, max(1.3 * frame.height, 2 * smallest_px))
        aspect = log_uniform(rng, 0.6, 1.9)
        size = Size(int(extent_px * aspect) + 4, int(extent_px / aspect) + 4)
        if pole:
            size = Size(int(log_uniform(rng, 5, 18)), int(rng.uniform(0.4, 1.5) * frame.height))
        column, row = self._random_position(size)
        slopes = rng.normal(0, log_uniform(rng, 0.005, 0.16), 2).clip(-0.4, 0.4)
        if self._ground and rng.random() < 0.5:
            corner_px, per_column, per_row = self._ground
            foot_row = (disparity_px - corner_px - per_column * frame.width / 2) / per_row
            if 0 < foot_row < frame.height + size.height / 2:
                row, slopes[1] = int(foot_row - 0.9 * size.height), slopes[1] / 3
        colours = self._object_colours(size, previous)
        alpha = draw_outline(rng, size, "solid" if pole else "any")
        return Surface(
            column,
            row,
            shade_as_round(rng, colours, alpha) if rng.random() < 0.45 else colours,
            self._plane(size, disparity_px, *slopes),
            alpha,
            self._relief(size, disparity_px),
            self._reflection(colours, disparity_px) if rng.random() < 0.1 else None,
        )

    def _object_colours(self, size: Size, previous: Surface) -> Array:
        rng = self._rng
        colours = self._textures.paint(rng, size, plain=rng.random() < 0.25)
        if rng.random() < 0.3:
            # A painted part: an edge in colour need not be an edge in depth.
            part = draw_outline(rng, size)[..., None]
            colours += (self._textures.paint(rng, size) - colours) * part
        elif rng.random() < 0.15:
            # Camouflage: an edge in depth need not be an edge in colour.
            colours *= (previous.colours[::4, ::4].mean((0, 1)) + 1) / (colours.mean((0, 1)) + 1)
        return colours

    def _relief(self, size: Size, disparity_px: float) -> FloatMap | None:
        rng = self._rng
        if rng.random() < 0.55:
            return None
        cell_px = log_uniform(rng, 14, 120)
        height_px = min(cell_px * log_uniform(rng, 0.01, 0.07), 0.08 * disparity_px)
        return np.asarray(smooth_noise(rng, size, cell_px).clip(-3, 3) * np.float32(height_px))

    def _reflection(self, colours: Array, disparity_px: float) -> Reflection:
        rng, size = self._rng, size_of(colours)
        # Far brighter than its surface, a reflection could not be told from a hole.
        strength = min(log_uniform(rng, 4, 35), 0.5 * colours[::4, ::4].mean())
        pane = draw_outline(rng, size)[..., None] * np.float32(strength)
        mirrored = (self._textures.pattern(rng, size) + 1) * pane
        return Reflection(mirrored, disparity_px * rng.uniform(0.1, 0.8))
