"""Pairs on which graphs are calibrated, compared and timed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgestereo.data.synthetic.flat.rendering import (
    LEFT_SHIFT,
    RIGHT_SHIFT,
    Plane,
    Surface,
    render_view,
)
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.textures import smooth_noise
from edgestereo.export.graphs import Arrays
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.models.card import Task

# For graphs that take any size. The second needs padding on both axes.
CALIBRATION_SIZE, PARITY_SIZE = Size(320, 160), Size(300, 150)
# Above every seed that a recipe may have, and apart: a graph is not checked on its calibration.
_CALIBRATION_SEED, _PARITY_SEED = 2**32 + 2, 2**32 + 3
_MAX_PARITY_DISPARITY_PX = 160
_DRAWN_SIZE = Size(512, 256)


def as_inputs(left: Image, right: Image) -> Arrays:
    return {"left": left[None], "right": right[None]}


def _cut(left: Image, right: Image, size: Size, place: float = 0.5) -> Arrays:
    """A piece of the pair at its own resolution, repeated where the pair is too small."""
    spare = np.maximum(np.subtract(size_of(left), size), 0)
    x, y = (spare * place).astype(int)
    rows, columns = np.arange(y, y + size.height), np.arange(x, x + size.width)
    left, right = (
        view.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap") for view in (left, right)
    )
    return as_inputs(left, right)


def scene_samples(size: Size, count: int, seed: int = _PARITY_SEED) -> Iterator[Arrays]:
    drawn = Size(*np.minimum(size, _DRAWN_SIZE).tolist())
    scenes = ProceduralScenes(drawn, max(16, drawn.width // 4), seed=seed, photographs=False)
    for index in range(count):
        sample = scenes[index]
        yield _cut(sample.left, sample.right, size)


def parity_samples(size: Size, count: int, task: Task = "depth") -> Iterator[Arrays]:
    return _walls(size, count) if task == "depth" else scene_samples(size, count)


def _walls(size: Size, count: int) -> Iterator[Arrays]:
    """A textured, slanted wall with a box before it, where each pixel has one clear match.

    In a scene's sky or wide hidden area all matches tie, and any rounding moves the whole of it.
    """
    range_px = min(size.width // 6, _MAX_PARITY_DISPARITY_PX)
    box = Size(size.width // 3, size.height // 4)
    cover = np.ones((box.height, box.width), np.float32)
    for index in range(count):
        rng = np.random.default_rng(index)
        wall = Surface(0, 0, _mottled(rng, size), Plane(1, per_column=range_px / size.width))
        front = Surface(*box, _mottled(rng, box), Plane(2 + range_px * 2 / 3), cover)
        views = (render_view([wall, front], size, shift) for shift in (LEFT_SHIFT, RIGHT_SHIFT))
        yield as_inputs(*(view.colours.clip(0, 255).astype(np.uint8) for view in views))


def _mottled(rng: np.random.Generator, size: Size) -> Array:
    octaves = [smooth_noise(rng, size, cell_px, 3) for cell_px in (2, 6, 24)]
    return np.asarray(128 + 25 * np.sum(octaves, 0))


def calibration_samples(size: Size, count: int, folder: Path | None = None) -> Iterator[Arrays]:
    """From procedural scenes, or spread over the pairs of a folder and over their frames."""
    if folder is None:
        yield from scene_samples(size, count, _CALIBRATION_SEED)
        return
    pairs = find_pairs(folder)
    for index in range(count):
        views = to_rgb_pair(*pairs[index * len(pairs) // count].read())
        yield _cut(*views, size, place=index % 4 / 3)
