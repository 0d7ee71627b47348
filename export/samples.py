"""Input pairs for calibrating, comparing and timing graphs."""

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
# Above every seed that a recipe may have. They differ, so that no graph is checked on the scenes
# that it was calibrated on.
_CALIBRATION_SEED, _PARITY_SEED = 2**32 + 2, 2**32 + 3
_MAX_PARITY_DISPARITY_PX = 160
_MAX_RENDERED_SIZE = Size(512, 256)


def as_inputs(left: Image, right: Image) -> Arrays:
    return {"left": left[None], "right": right[None]}


def _crop(left: Image, right: Image, size: Size, position: float = 0.5) -> Arrays:
    """Crop the pair at `position` (0 to 1) along its diagonal, tiling it where it is too small."""
    margin = np.maximum(np.subtract(size_of(left), size), 0)
    x, y = (margin * position).astype(int)
    rows, columns = np.arange(y, y + size.height), np.arange(x, x + size.width)
    left, right = (
        view.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap") for view in (left, right)
    )
    return as_inputs(left, right)


def scene_samples(size: Size, count: int, seed: int = _PARITY_SEED) -> Iterator[Arrays]:
    rendered = Size(*np.minimum(size, _MAX_RENDERED_SIZE).tolist())
    scenes = ProceduralScenes(rendered, max(16, rendered.width // 4), seed=seed, photographs=False)
    for index in range(count):
        sample = scenes[index]
        yield _crop(sample.left, sample.right, size)


def parity_samples(size: Size, count: int, task: Task = "depth") -> Iterator[Arrays]:
    return _walls(size, count) if task == "depth" else scene_samples(size, count)


def _walls(size: Size, count: int) -> Iterator[Arrays]:
    """Yield a textured, slanted wall with a box in front, where each pixel has one clear match.

    In a scene's sky or a wide occlusion all matches tie, and any rounding moves the whole area.
    """
    range_px = min(size.width // 6, _MAX_PARITY_DISPARITY_PX)
    box = Size(size.width // 3, size.height // 4)
    alpha = np.ones((box.height, box.width), np.float32)
    for index in range(count):
        rng = np.random.default_rng(index)
        wall = Surface(0, 0, _noise_texture(rng, size), Plane(1, per_column=range_px / size.width))
        front = Surface(*box, _noise_texture(rng, box), Plane(2 + range_px * 2 / 3), alpha)
        views = (render_view([wall, front], size, shift) for shift in (LEFT_SHIFT, RIGHT_SHIFT))
        yield as_inputs(*(view.colours.clip(0, 255).astype(np.uint8) for view in views))


def _noise_texture(rng: np.random.Generator, size: Size) -> Array:
    octaves = [smooth_noise(rng, size, cell_px, 3) for cell_px in (2, 6, 24)]
    return np.asarray(128 + 25 * np.sum(octaves, 0))


def calibration_samples(size: Size, count: int, folder: Path | None = None) -> Iterator[Arrays]:
    """Yield procedural scenes, or crops that are spread over a pair folder and over its frames."""
    if folder is None:
        yield from scene_samples(size, count, _CALIBRATION_SEED)
        return
    pairs = find_pairs(folder)
    for index in range(count):
        views = to_rgb_pair(*pairs[index * len(pairs) // count].read())
        yield _crop(*views, size, position=index % 4 / 3)
