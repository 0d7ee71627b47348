"""Simulated camera effects: exposure, blur, noise, vertical offset, vignetting and JPEG."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.random_values import log_uniform
from edgestereo.data.synthetic.textures import smooth_noise
from edgestereo.formats.arrays import Array, Image, size_of

_MAX_ROW_OFFSET_PX = 1.0
_NOISE_STARTS = 2**21
_VIGNETTE_CHANCE, _JPEG_CHANCE = 0.3, 0.12


def apply_camera_effects(
    rng: Generator, left: Array, right: Array, *, always_grey: bool = False, fast: bool = False
) -> tuple[Image, Image]:
    """Turn two float32 renderings into uint8 RGB. No effect moves a pixel horizontally.

    `fast` gives the same effects in under half the time, with other pixel values.
    """
    exposure = log_uniform(rng, 0.2, 1.9) if rng.random() < 0.35 else 1.0
    gamma, blur_px = log_uniform(rng, 0.75, 1.35), log_uniform(rng, 0.2, 0.9)
    noise, mismatch = log_uniform(rng, 0.3, 4.5), log_uniform(rng, 0.01, 0.16)
    grey, uneven, sharpened = rng.random(3) < (1 if always_grey else 0.25, 0.18, 0.25)
    if rng.random() < 0.5:
        right = _offset_rows(rng, right)

    def expose(colours: Array) -> Image:
        size = size_of(colours)
        gains = exposure / 255 * np.exp(rng.normal(0, mismatch) + rng.normal(0, mismatch / 4, 3))
        colours = cv2.transform(colours, gains[None] / 3 if grey else np.diag(gains))
        colours = cv2.GaussianBlur(colours, (5, 5), blur_px * log_uniform(rng, 0.8, 1.25))
        if sharpened:
            colours = cv2.addWeighted(colours, 1.7, cv2.GaussianBlur(colours, (5, 5), 1), -0.7, 0)
        colours = np.atleast_3d(colours)
        if uneven:
            field = smooth_noise(rng, size, rng.uniform(70, 300)) * rng.uniform(0.05, 0.35)
            colours = colours * np.dstack([np.exp(field)] * colours.shape[2])
        own_gamma = float(gamma * np.exp(rng.normal(0, mismatch / 2)))
        pixels = (_quantise_fast if fast else _quantise)(rng, colours, own_gamma, noise)
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if grey else pixels

    return expose(left), expose(right)


def _quantise(rng: Generator, colours: Array, gamma: float, noise: float) -> Image:
    levels = np.maximum(colours, 1e-6) ** gamma * 255
    levels = levels + rng.standard_normal(levels.shape, np.float32) * noise
    return np.asarray((levels + 0.5).clip(0, 255).astype(np.uint8))


@lru_cache(maxsize=4)
def _noise_bank(count: int) -> Array:
    return np.random.default_rng(0).standard_normal(count + _NOISE_STARTS, np.float32)


def _quantise_fast(rng: Generator, colours: Array, gamma: float, noise: float) -> Image:
    """Like `_quantise`, but take noise from a precomputed bank, and overwrite `colours`."""
    grain = _noise_bank(colours.size)[rng.integers(_NOISE_STARTS) :][: colours.size]
    # Unlike the power, these functions use the CPU's vector instructions.
    np.log(colours.clip(1e-6, 2, out=colours), out=colours)
    np.exp(np.multiply(colours, gamma, out=colours), out=colours)
    return cv2.addWeighted(colours, 255, grain.reshape(colours.shape), noise, 0, dtype=cv2.CV_8U)


def add_vignette_and_jpeg(rng: Generator, left: Image, right: Image) -> tuple[Image, Image]:
    """Add artefacts that are identical in both views, and so suggest a false match at 0 px."""
    if rng.random() < _VIGNETTE_CHANCE:
        size = size_of(left)
        # A crop is part of a frame, whose centre may lie outside it.
        column, row = rng.uniform(-0.5, 1.5, 2) * size
        radius_px = np.hypot(np.arange(size.width) - column, np.arange(size.height)[:, None] - row)
        gain = 1 / (1 + (radius_px / rng.uniform(250, 700)) ** 2)
        gain = cv2.merge([(gain / gain.max()).astype(np.float32)] * 3)
        left, right = cv2.convertScaleAbs(left * gain), cv2.convertScaleAbs(right * gain)
    if rng.random() < _JPEG_CHANCE:
        quality = int(rng.integers(55, 96))
        left, right = _jpeg_round_trip(left, quality), _jpeg_round_trip(right, quality)
    return left, right


def _jpeg_round_trip(view: Image, quality: int) -> Image:
    _, encoded = cv2.imencode(".jpg", view[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1].copy()


def _offset_rows(rng: Generator, colours: Array) -> Array:
    """Simulate imperfect rectification: a vertical offset that varies from left to right."""
    size = size_of(colours)
    shared, own = rng.uniform(-_MAX_ROW_OFFSET_PX, _MAX_ROW_OFFSET_PX, 2)
    first_px, last_px = 0.75 * shared + 0.25 * own, 0.75 * shared - 0.25 * own
    shear = np.array([[1, 0, 0], [(last_px - first_px) / size.width, 1, first_px]])
    return cv2.warpAffine(colours, shear, size, borderMode=cv2.BORDER_REPLICATE)
