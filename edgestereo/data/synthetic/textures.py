"""Surface textures: procedural ones, and the public-domain photographs of scikit-image."""

from collections.abc import Callable
from functools import cache, lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.formats.arrays import Array, FloatMap, Size

_GRAINED_CHANCE = 0.12
_SIDE_PX = 256
_BANK_SIZE = 400
# Each is CC0 or in the public domain. The Motorcycle pair is test data: never add it.
PHOTOGRAPHS = (
    "astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "gravel", "rocket",
    "text", "immunohistochemistry",
)  # fmt: skip


def smooth_noise(rng: Generator, size: Size, cell_px: float, channels: int = 1) -> Array:
    """Return Gaussian noise on a grid of `cell_px`, enlarged to (H, W) or (H, W, channels)."""
    grid = (int(size.height / cell_px) + 2, int(size.width / cell_px) + 2, channels)
    return cv2.resize(rng.standard_normal(grid, np.float32), size, interpolation=cv2.INTER_CUBIC)


def _fractal(rng: Generator) -> Array:
    size, slope, colour = Size(_SIDE_PX, _SIDE_PX), rng.uniform(-0.2, 0.7), rng.uniform(0, 0.6)
    texture = np.zeros((_SIDE_PX, _SIDE_PX, 3), np.float32)
    for cell_px in (1.5, 3, 6, 12, 24, 48, 96):
        octave = smooth_noise(rng, size, cell_px)[..., None]
        if cell_px > 4:
            octave = octave + colour * smooth_noise(rng, size, cell_px, 3)
        texture += octave * cell_px**slope
    return np.tanh(texture / texture.std() * 3) if rng.random() < 0.2 else texture


def _colour(rng: Generator, saturation: float) -> list[float]:
    return list(np.clip(rng.uniform(0, 255) + rng.normal(0, 60 * saturation, 3), 0, 255))


def _clutter(rng: Generator) -> Array:
    saturation, largest_px = rng.random(), log_uniform(rng, 6, 90)
    canvas = np.full((_SIDE_PX, _SIDE_PX, 3), _colour(rng, saturation), np.uint8)
    for _ in range(int(log_uniform(rng, 600, 9000) / largest_px)):
        x, y = rng.integers(0, _SIDE_PX, 2).tolist()
        dx, dy = (int(log_uniform(rng, 1.5, largest_px)) for _ in range(2))
        colour, kind = _colour(rng, saturation), rng.integers(4)
        if kind == 0:
            cv2.rectangle(canvas, (x - dx, y - dy), (x, y), colour, -1)
        elif kind == 1:
            cv2.ellipse(canvas, ((x, y), (dx, dy), rng.uniform(0, 180)), colour, -1, cv2.LINE_AA)
        elif kind == 2:
            cv2.line(canvas, (x, y), (x + 2 * dx - dy, y + dy - dx), colour, 1, cv2.LINE_AA)
        else:
            word = "".join(map(chr, rng.integers(48, 123, 4)))
            cv2.putText(canvas, word, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.3 + dx / 40, colour)
    return _with_grain(rng, canvas)


def _grid(rng: Generator) -> Array:
    """Draw tiles, windows or stripes, whose repetition makes matches ambiguous."""
    rows, columns = (int(log_uniform(rng, 1, 36)) for _ in range(2))
    tiles = rng.normal(_colour(rng, 0.5), log_uniform(rng, 1, 40), (rows, columns + 1, 3))
    tiles = 0.3 * tiles + 0.7 * tiles.mean(2, keepdims=True)
    canvas = cv2.resize(tiles, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_NEAREST)
    place, joint = np.arange(_SIDE_PX) / _SIDE_PX, _colour(rng, 0.5)
    canvas[place * rows % 1 < log_uniform(rng, 0.05, 0.5)] = joint
    canvas[:, place * (columns + 1) % 1 < log_uniform(rng, 0.05, 0.5)] = joint
    return _with_grain(rng, cv2.GaussianBlur(canvas, (0, 0), 0.6))


def _with_grain(rng: Generator, canvas: Array) -> Array:
    grain = _fractal(rng)
    return np.asarray(canvas + grain * (log_uniform(rng, 1, 20) / grain.std()))


@cache
def _photograph(name: str) -> Array:
    import skimage.data

    photograph: Array = getattr(skimage.data, name)()
    return photograph if photograph.ndim == 3 else np.dstack([photograph] * 3)


def _photograph_crop(rng: Generator) -> Array:
    photograph = _photograph(one_of(rng, PHOTOGRAPHS))
    height, width = photograph.shape[:2]
    side = int(min(height, width) * rng.uniform(0.5, 1))
    top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
    crop = photograph[top : top + side, left : left + side, rng.permutation(3)]
    return cv2.resize(crop, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA)


def make_texture(seed: int, index: int, photographs: bool) -> Array:
    """Return a (256, 256, 3) float32 texture with a mean of 0 and a standard deviation of 1."""
    makers: list[Callable[[Generator], Array]] = [*[_fractal] * 3, *[_clutter] * 3, _grid]
    makers += [_photograph_crop] * 3 if photographs else []
    texture = makers[index % len(makers)](np.random.default_rng([seed, index])).astype(np.float32)
    texture -= texture.mean((0, 1))
    return np.asarray(texture / (texture.std() + np.float32(1e-3)))


_bank_texture = lru_cache(maxsize=2 * _BANK_SIZE)(make_texture)


class TextureSampler:
    """Colours surfaces from a seeded bank of textures, as float32 RGB, nominally 0 to 255."""

    def __init__(self, seed: int, *, photographs: bool) -> None:
        self._seed, self._photographs = seed, photographs

    def pattern(self, rng: Generator, size: Size, warp: Array | None = None) -> Array:
        """Return a rotated, scaled piece of a texture. `warp` is a homography from the patch."""
        texture = _bank_texture(self._seed, int(rng.integers(_BANK_SIZE)), self._photographs)
        angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.03)
        step = log_uniform(rng, 0.45, 1.7)
        across, down = step * log_uniform(rng, 0.6, 1.5), step * log_uniform(rng, 0.6, 1.5)
        if rng.random() < _GRAINED_CHANCE:
            # Planks and cladding: on slanted lines, a vertical offset looks like disparity.
            across *= log_uniform(rng, 0.02, 0.3)
            angle += rng.normal(0, 0.3)
        cos, sin = np.cos(angle), np.sin(angle)
        x, y = rng.uniform(0, _SIDE_PX, 2)
        rows = [across * cos, -across * sin, x], [down * sin, down * cos, y], [0, 0, 1]
        matrix = np.array(rows) if warp is None else np.array(rows) @ warp
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(texture, matrix, size, None, flags, cv2.BORDER_REFLECT)

    def paint(
        self, rng: Generator, size: Size, warp: Array | None = None, *, plain: bool = False
    ) -> Array:
        """Return a lit, coloured surface. A `plain` one has only a faint texture."""
        level = rng.uniform(8, 40) if rng.random() < 0.12 else rng.uniform(40, 235)
        base = level * np.exp(rng.normal(0, log_uniform(rng, 0.03, 0.45), 3))
        contrasts = (0.02, 0.12) if plain else (0.08, 0.6)
        contrast = log_uniform(rng, *((0.003, 0.03) if rng.random() < 0.18 else contrasts))
        recolour = np.column_stack([np.diag(base * contrast), base])
        colours = cv2.transform(self.pattern(rng, size, warp), recolour)
        light = np.exp(smooth_noise(rng, size, 90) * np.float32(log_uniform(rng, 0.02, 0.25)))
        if rng.random() < 0.25:
            light *= _shadow(rng, size)
        return apply_gain(np.abs(colours), light)


def apply_gain(colours: Array, gain: FloatMap) -> Array:
    return cv2.multiply(colours, cv2.merge([gain] * 3))


def _shadow(rng: Generator, size: Size) -> FloatMap:
    field = smooth_noise(rng, size, log_uniform(rng, 10, 120)) - np.float32(rng.uniform(0, 0.8))
    depth = np.clip(field * np.float32(log_uniform(rng, 3, 40)), 0, 1)
    return np.asarray(1 - depth * np.float32(rng.uniform(0.3, 0.8)))
