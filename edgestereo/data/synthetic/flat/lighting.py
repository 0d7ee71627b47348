"""Light that depends on the objects of a scene. Both views see the same."""

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.flat.rendering import Surface
from edgestereo.data.synthetic.textures import lit, log_uniform
from edgestereo.formats.arrays import Array, FloatMap, size_of


def _softened(cover: FloatMap, reach_px: float) -> FloatMap:
    box = (int(reach_px) | 1,) * 2
    once = cv2.blur(cover, box, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(cv2.blur(once, box, borderType=cv2.BORDER_CONSTANT))


def rounded(rng: Generator, colours: Array, cover: FloatMap) -> Array:
    """Shades an object as if it curved away at its rim, with the light on one side."""
    reach_px = log_uniform(rng, 3, 17)
    height = _softened(cover, reach_px)
    across, down = rng.normal(0, 0.06 * reach_px, 2).tolist()
    facing = cv2.addWeighted(
        cv2.Sobel(height, -1, 1, 0), across, cv2.Sobel(height, -1, 0, 1), down, 0
    )
    return lit(colours, np.exp(facing + (height - 1) * np.float32(rng.uniform(0, 0.9))))


def cast_shadow(rng: Generator, caster: Surface, ground: Surface) -> None:
    """Darkens `ground` in place. A shadow has its object's shape, and not its depth."""
    assert caster.cover is not None, "only objects cast shadows"
    offset_px = rng.normal(0, log_uniform(rng, 2, 25), 2)
    column = caster.column - ground.column + int(offset_px[0])
    row = caster.row - ground.row + int(abs(offset_px[1]))
    width, height = size_of(caster.cover)
    shaded = ground.colours[max(row, 0) : max(row + height, 0)]
    shaded = shaded[:, max(column, 0) : max(column + width, 0)]
    if shaded.size:
        shadow = _softened(caster.cover, log_uniform(rng, 1, 15))[max(-row, 0) :, max(-column, 0) :]
        shadow = shadow[: shaded.shape[0], : shaded.shape[1]]
        shaded[:] = lit(shaded, 1 - shadow * np.float32(rng.uniform(0.3, 0.85)))
