"""An endless, seeded mix of procedural scenes and stored sets, as crops of one size."""

from collections.abc import Sequence

import numpy as np

from edgestereo.data.augmentation import augment
from edgestereo.data.sample import StereoSample
from edgestereo.data.scenes import ProceduralScenes
from edgestereo.data.training_sets import TrainingSet
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size

_TRIES = 20


class Mixture:
    """Each sample depends on the arguments and its index alone."""

    def __init__(
        self,
        sources: Sequence[TrainingSet | ProceduralScenes],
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
        if isinstance(source, ProceduralScenes):
            return source[index]
        for _ in range(_TRIES):
            try:
                sample = source.read(source.names[rng.integers(len(source.names))])
            except InputError as fault:
                skipped.append(str(fault))
            else:
                return augment(rng, sample, self._crop)
        raise InputError(f"{_TRIES} samples in a row from {source.root} failed. {skipped[-1]}")
