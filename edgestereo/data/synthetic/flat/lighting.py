"""Shading and cast shadows for flat scenes. Both are the same in the two views."""

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.flat.rendering import Surface
from edgestereo.data.synthetic.random_values import log_uniform
from edgestereo.data.synthetic.textures import apply_gain
from edgestereo.formats.arrays import Array, FloatMap, size_of


def _blur(alpha: FloatMap, reach_px: float) -> FloatMap:
    box = (int(reach_px) | 1,) * 2
    once = cv2.blur(alpha, box, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(cv2.blur(once, box, borderType=cv2.BORDER_CONSTANT))


def shade_as_round(rng: Generator, colours: Array, alpha: FloatMap) -> Array:
    """Shade an object as if it curved away at its rim and were lit from one side."""
    reach_px = log_uniform(rng, 3, 17)
    height = _blur(alpha, reach_px)
    across, down = rng.normal(0, 0.06 * reach_px, 2).tolist()
    facing = cv2.addWeighted(
        cv2.Sobel(height, -1, 1, 0), across, cv2.Sobel(height, -1, 0, 1), down, 0
    )
    return apply_gain(colours, np.exp(facing + (height - 1) * np.float32(rng.uniform(0, 0.9))))


def cast_shadow(rng: Generator, caster: Surface, ground: Surface) -> None:
    """Darken `ground` in place. The shadow has the object's shape but the ground's depth."""
    assert caster.alpha is not None, "only objects cast shadows"
    offset_px = rng.normal(0, log_uniform(rng, 2, 25), 2)
    column = caster.column - ground.column + int(offset_px[0])
    row = caster.row - ground.row + int(abs(offset_px[1]))
    width, height = size_of(caster.alpha)
    shaded = ground.colours[max(row, 0) : max(row + height, 0)]
    shaded = shaded[:, max(column, 0) : max(column + width, 0)]
    if shaded.size:
        shadow = _blur(caster.alpha, log_uniform(rng, 1, 15))[max(-row, 0) :, max(-column, 0) :]
        shadow = shadow[: shaded.shape[0], : shaded.shape[1]]
        shaded[:] = apply_gain(shaded, 1 - shadow * np.float32(rng.uniform(0.3, 0.85)))
