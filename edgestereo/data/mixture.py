"""An endless, seeded mix of synthetic scenes and stored sets, as crops of one size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from edgestereo.data.augmentation import augment
from edgestereo.data.datasets.training_sets import TrainingSet
from edgestereo.data.margins import with_margins
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.camera_effects import with_fixed_marks
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.replay import RenderedScenes
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size

Scenes = ProceduralScenes | RenderedScenes
Source = TrainingSet | Scenes
_TRIES = 20
Name = TypeVar("Name")
Read = TypeVar("Read")


class Mixture:
    """Each sample depends on the arguments and its index alone."""

    def __init__(
        self,
        sources: Sequence[Source],
        weights: Sequence[float],
        crop: Size,
        seed: int,
    ) -> None:
        self._sources, self._crop, self._seed = sources, crop, seed
        self._chances = np.divide(weights, sum(weights))

    def draw(self, index: int, skipped: list[str]) -> StereoSample:
        """A corrupt sample is replaced by another of its set, and its fault added to `skipped`."""
        rng = np.random.default_rng([self._seed, index, 2])
        source = self._sources[rng.choice(len(self._sources), p=self._chances)]
        if isinstance(source, Scenes):
            scene = source[index]
            left, right = with_fixed_marks(rng, scene.left, scene.right)
            return with_margins(rng, replace(scene, left=left, right=right))
        return augment(rng, draw_readable(rng, source.names, source.read, skipped), self._crop)


def draw_readable(
    rng: Generator, names: Sequence[Name], read: Callable[[Name], Read], skipped: list[str]
) -> Read:
    for _ in range(_TRIES):
        try:
            return read(names[int(rng.integers(len(names)))])
        except InputError as fault:
            skipped.append(str(fault))
    raise InputError(f"{_TRIES} samples in a row could not be read. {skipped[-1]}")
