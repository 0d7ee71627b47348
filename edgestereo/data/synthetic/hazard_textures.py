"""Textures of obstacles: blank, irregular, or a repeating pattern with ambiguous matches."""

import math
from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic import atlas
from edgestereo.data.synthetic.hazard_shapes import periodic_distance, rotate_coordinates
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.formats.arrays import Array

# Maps (H, W) columns and rows of the left view to (H, W, 3) float32 colours.
Texture: TypeAlias = Callable[[Array, Array], Array]


def _colour(rng: Generator, low: float = 10, high: float = 245) -> Array:
    level = rng.uniform(low, high)
    return np.asarray(level * np.exp(rng.normal(0, log_uniform(rng, 0.01, 0.4), 3)))


def _blend(weight: Array, first: Array, second: Array) -> Array:
    return cv2.merge([weight * float(b - a) + float(a) for a, b in zip(first, second, strict=True)])


def blank(rng: Generator) -> Texture:
    """Return one colour, lit evenly or nearly so."""
    colour = _colour(rng, *one_of(rng, ((10, 70), (10, 245), (10, 245))))
    per_x, per_y = (rng.normal(0, 4e-4, 2) * (rng.random() < 0.6)).tolist()
    return lambda x, y: _blend(1 + per_x * x + per_y * y, 0 * colour, colour)


def textured(rng: Generator) -> Texture:
    texture = atlas.mipmap(atlas.pick_texture(rng))[:, : atlas.SIDE_PX].astype(np.float32)
    colour, texel_px = _colour(rng, 40, 200), log_uniform(rng, 0.8, 3.5)
    gains = colour * log_uniform(rng, 0.05, 0.5) / atlas.LEVELS_PER_DEVIATION
    recolour = np.column_stack([np.diag(gains), colour - gains * atlas.MEAN_LEVEL])
    texture = np.abs(cv2.transform(texture, recolour))
    centre, angle = (rng.uniform(0, 256), rng.uniform(0, 256)), one_of(rng, (0, rng.uniform(0, 7)))

    def paint(x: Array, y: Array) -> Array:
        rotated, period_px = rotate_coordinates(x, y, centre, angle), 2 * (atlas.SIDE_PX - 1)
        u, v = (periodic_distance(each / texel_px, period_px) for each in rotated)
        return cv2.remap(texture, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    return paint


def patterned(rng: Generator) -> Texture:
    """Return a chessboard, stripes, a grid or dots."""
    kind = one_of(rng, ("chess", "chess", "stripes", "stripes", "grid", "dots"))
    dark, light = _colour(rng, 5, 90), _colour(rng, 130, 250)
    colours = one_of(rng, ((dark, light), (light, dark), (_colour(rng), _colour(rng))))
    period_px, duty = log_uniform(rng, 8, 90), rng.uniform(0.1, 0.35)
    angle = one_of(rng, (0, rng.normal(0, 0.06), rng.uniform(0, math.pi)))
    centre, blur_px = (rng.uniform(0, 90), rng.uniform(0, 90)), log_uniform(rng, 1, 2.5)

    def paint(x: Array, y: Array) -> Array:
        rotated = rotate_coordinates(x, y, centre, angle)
        u, v = (periodic_distance(each, period_px) for each in rotated)
        if kind == "chess":
            across, down = (((each - period_px / 4) / blur_px).clip(-0.5, 0.5) for each in (u, v))
            return _blend(0.5 + 2 * across * down, *colours)
        distance = (
            u if kind == "stripes" else np.minimum(u, v) * 2 if kind == "grid" else np.hypot(u, v)
        )
        return _blend(((distance - duty * period_px) / blur_px + 0.5).clip(0, 1), *colours)

    return paint
