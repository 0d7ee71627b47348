"""Pairs on which graphs are calibrated and compared."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgestereo.data.scenes import ProceduralScenes
from edgestereo.export.graphs import Arrays
from edgestereo.formats.arrays import Image, Size, size_of
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_rgb_pair

# For graphs that take any size. The second needs padding on both axes.
CALIBRATION_SIZE, PARITY_SIZE = Size(320, 160), Size(300, 150)
# Above every seed that a recipe may have, and apart: a graph is not checked on its calibration.
_CALIBRATION_SEED, _PARITY_SEED = 2**32 + 2, 2**32 + 3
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


def _procedural(size: Size, count: int, seed: int) -> Iterator[Arrays]:
    drawn = Size(*np.minimum(size, _DRAWN_SIZE).tolist())
    scenes = ProceduralScenes(drawn, max(16, drawn.width // 4), seed=seed, photographs=False)
    for index in range(count):
        sample = scenes[index]
        yield _cut(sample.left, sample.right, size)


def parity_samples(size: Size, count: int) -> Iterator[Arrays]:
    return _procedural(size, count, _PARITY_SEED)


def calibration_samples(size: Size, count: int, folder: Path | None = None) -> Iterator[Arrays]:
    """From procedural scenes, or spread over the pairs of a folder and over their frames."""
    if folder is None:
        yield from _procedural(size, count, _CALIBRATION_SEED)
        return
    pairs = find_pairs(folder)
    for index in range(count):
        views = to_rgb_pair(*pairs[index * len(pairs) // count].read())
        yield _cut(*views, size, place=index % 4 / 3)
