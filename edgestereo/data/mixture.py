"""An endless, seeded mix of synthetic scenes and training sets, as crops of one size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from edgestereo.data.augmentation import augment
from edgestereo.data.datasets.training_sets import TrainingSet
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.camera_effects import add_vignette_and_jpeg
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.margins import add_margins
from edgestereo.data.synthetic.rendered_scenes import RenderedScenes
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size

Scenes = ProceduralScenes | RenderedScenes
_TRIES = 20
Name = TypeVar("Name")
Read = TypeVar("Read")


@dataclass(frozen=True)
class Mixture:
    """Draws sources by weight. Each sample depends only on the fields and its index."""

    sources: Sequence[TrainingSet | Scenes]
    weights: Sequence[float]
    crop: Size
    seed: int

    def sample(self, index: int, skipped: list[str]) -> StereoSample:
        rng = np.random.default_rng([self.seed, index, 2])
        probabilities = np.divide(self.weights, sum(self.weights))
        source = self.sources[rng.choice(len(self.sources), p=probabilities)]
        if isinstance(source, Scenes):
            scene = source[index]
            left, right = add_vignette_and_jpeg(rng, scene.left, scene.right)
            return add_margins(rng, replace(scene, left=left, right=right))
        return augment(rng, draw_readable(rng, source.names, source.read, skipped), self.crop)


def draw_readable(
    rng: Generator, names: Sequence[Name], read: Callable[[Name], Read], skipped: list[str]
) -> Read:
    """Read a random item. If it is corrupt, add the error to `skipped` and draw another."""
    for _ in range(_TRIES):
        try:
            return read(names[int(rng.integers(len(names)))])
        except InputError as error:
            skipped.append(str(error))
    raise InputError(f"{_TRIES} samples in a row could not be read. {skipped[-1]}")
