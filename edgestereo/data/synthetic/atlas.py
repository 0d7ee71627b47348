"""A bank of mipmapped textures, and anisotropic look-ups in those that a scene uses."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.textures import make_texture
from edgestereo.formats.arrays import Array

BANK_SIZE, SIDE_PX = 360, 256
# Textures are stored as bytes, with this many levels per standard deviation.
LEVELS_PER_DEVIATION, MEAN_LEVEL = 36, 128
# The last digit of a texture's number gives its kind.
KINDS = {"noise": (0, 1, 2), "print": (3, 4, 5, 7, 8), "tiles": (6, 9), "any": tuple(range(10))}
_BANK_SEED = 77
_LEVELS, _TAPS = 8, 4
_LEVEL_SCALES = (0.5 ** np.arange(_LEVELS)).astype(np.float32)


def pick_texture(rng: Generator, kind: str = "any") -> int:
    return 10 * int(rng.integers(BANK_SIZE // 10)) + one_of(rng, KINDS[kind])


def _brickwork(rng: Generator) -> Array:
    """Draw bricks, paving or planks: rows of blocks with staggered joints."""
    rows = int(log_uniform(rng, 6, 32))
    columns = max(1, int(rows / log_uniform(rng, 1, 9)))
    y, x = np.mgrid[: 2 * SIDE_PX, : 2 * SIDE_PX].astype(np.float32) / (2 * SIDE_PX)
    row = (y * rows).astype(int)
    along = x * columns + (np.arange(rows) / 2 if rng.random() < 0.6 else rng.random(rows))[row] % 1
    blocks = rng.normal(0, rng.uniform(0.1, 1), (rows, columns + 1))[row, along.astype(int)]
    joint = rng.uniform(0.05, 0.2)
    blocks[(y * rows % 1 < joint) | (along % 1 < joint * columns / rows)] = rng.choice([-2, 1.5])
    blocks = cv2.resize(blocks, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
    grain = make_texture(_BANK_SEED, 10 * int(rng.integers(1000)), photographs=False)
    texture = blocks[..., None] + rng.uniform(0.1, 0.5) * grain
    return np.asarray((texture - texture.mean()) / texture.std())


@cache
def mipmap(number: int) -> Array:
    """Return (256, 512, 3) uint8: a texture, with each of its mip levels to the right."""
    if number % 10 == 9:
        texture = _brickwork(np.random.default_rng([_BANK_SEED, number]))
    else:
        texture = make_texture(_BANK_SEED, number, photographs=True)
    levels = np.zeros((SIDE_PX, 2 * SIDE_PX, 3), np.uint8)
    for side_px in SIDE_PX >> np.arange(_LEVELS):
        texture = cv2.resize(texture, (side_px, side_px), interpolation=cv2.INTER_AREA)
        coded = (texture * LEVELS_PER_DEVIATION + MEAN_LEVEL + 0.5).clip(0, 255)
        levels[:side_px, 2 * (SIDE_PX - side_px) :][:, :side_px] = coded
    return levels


class Atlas:
    def __init__(self, numbers: Sequence[int]) -> None:
        self._pixels = np.vstack([mipmap(number) for number in numbers])

    def look_up(self, slot: Array, position: Array, major: Array, width: Array) -> Array:
        """Average textures over N pixels' footprints, as (3, N) values in standard deviations.

        A footprint is centred on `position` (2, N), runs along `major` (2, N) and is `width` (N,)
        wide, all in texels. Textures repeat mirrored. N must be under 32,767.
        """
        level = np.log2(np.maximum(width, 1e-3))
        total = np.zeros((1, len(slot), 3), np.float32)
        # Staggering blends two mip levels, so that no seam falls differently in the two views.
        for tap, stagger in enumerate((0.0, 0.5, -0.25, 0.25)):
            scale = _LEVEL_SCALES.take((level + stagger).astype(np.int32), mode="clip")
            side = scale * SIDE_PX
            periods = (position + major * ((tap + 0.5) / _TAPS - 0.5)) / (2 * SIDE_PX)
            mirrored = np.abs(periods - np.rint(periods)) * (2 * side)
            x, y = np.minimum(np.maximum(mirrored, 0.5), side - 0.5)
            x, y = x + (2 * SIDE_PX - 0.5 - 2 * side), y + (slot * SIDE_PX - 0.5)
            total += cv2.remap(self._pixels, x[None], y[None], cv2.INTER_LINEAR)
        return np.asarray((total[0].T.copy() / _TAPS - MEAN_LEVEL) / LEVELS_PER_DEVIATION)
