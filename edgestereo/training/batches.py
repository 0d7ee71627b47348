"""Loading batches in worker processes. A batch depends only on the recipe and the step."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from edgestereo.errors import InputError
from edgestereo.training.ranks import Ranks
from edgestereo.training.task import SampleLoader

log = logging.getLogger(__name__)

# Replays cycle through this many batches, so that consecutive steps see different scenes.
_REPLAY_CYCLE = 16
# A batch and the errors of skipped samples. An error that stops the run is returned too, since
# DataLoader would wrap a raised one in its worker's traceback.
_Loaded = tuple[list[Tensor], list[str]] | InputError


class _BatchDataset(Dataset[_Loaded]):
    def __init__(self, loaders: Sequence[SampleLoader], ranks: Ranks) -> None:
        self._loaders, self._ranks = loaders, ranks

    def __getitem__(self, key: tuple[int, int]) -> _Loaded:
        phase, number = key
        loader, skipped = self._loaders[phase], list[str]()
        indices = self._ranks.sample_indices(number, loader.batch_size)
        try:
            samples = [loader.load(index, skipped) for index in indices]
        except InputError as error:
            return error
        return [torch.from_numpy(np.stack(each)) for each in zip(*samples, strict=True)], skipped


class _BatchSampler:
    """Yields (phase, batch number). It is mutable, because a DataLoader cannot change sampler."""

    phase = first = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(itertools.repeat(self.phase), itertools.count(self.first))


class BatchLoader:
    """One pool of workers for all phases, since a new worker takes seconds to make its textures."""

    def __init__(self, loaders: Sequence[SampleLoader], ranks: Ranks, workers: int = 0) -> None:
        self._loaders, self._ranks, self._sampler = loaders, ranks, _BatchSampler()
        self._reported: set[str] = set()
        # The workers load the next cycle while this one is replayed.
        ahead = _REPLAY_CYCLE if any(each.replays > 1 for each in loaders) else 1
        self._data_loader = DataLoader(
            _BatchDataset(loaders, ranks),
            batch_size=None,
            sampler=self._sampler,
            num_workers=workers,
            prefetch_factor=max(2, math.ceil(ahead / workers)) if workers else None,
            persistent_workers=workers > 0,
            pin_memory=ranks.device.type == "cuda",
        )

    def stream(self, phase: int = 0, first_step: int = 0) -> Iterator[list[Tensor]]:
        """Yield each step's batch on the device. Starting a stream invalidates the last one."""
        loader = self._loaders[phase]
        cycle = _REPLAY_CYCLE if loader.replays > 1 else 1
        block_steps = cycle * loader.replays
        loaded = self._load(phase, first_step // block_steps * cycle)
        cached: list[list[Tensor]] = []
        for step in itertools.count(first_step):
            if step % block_steps == 0:
                cached.clear()
            # A stream that starts in the middle of a block needs the block's earlier batches.
            while len(cached) < min(step % block_steps + 1, cycle):
                cached.append(next(loaded))
            batch = cached[step % cycle]
            yield loader.augment(batch, step, self._ranks) if loader.augment else batch

    def _load(self, phase: int, first: int) -> Iterator[list[Tensor]]:
        self._sampler.phase, self._sampler.first = phase, first
        for loaded in self._data_loader:
            if isinstance(loaded, InputError):
                raise loaded
            batch, skipped = loaded
            for error in sorted(set(skipped) - self._reported):
                log.warning("Skipping a sample. %s", error)
            self._reported.update(skipped)
            yield [each.to(self._ranks.device, non_blocking=True) for each in batch]
