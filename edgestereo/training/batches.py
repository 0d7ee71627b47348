"""Batches from worker processes. A step's batch depends on the recipe and the step alone."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from edgestereo.errors import InputError
from edgestereo.training.ranks import Ranks
from edgestereo.training.task import SampleLoader

log = logging.getLogger(__name__)

# Replays go round this many batches, so that steps in a row do not see the same scenes.
_ROUND = 16


class _Drawn(NamedTuple):
    """Faults travel as text: the loader would wrap an exception in its worker's traceback."""

    batch: list[Tensor]
    skipped: list[str]
    failure: str = ""


class _HostBatches(Dataset[_Drawn]):
    def __init__(self, feeds: Sequence[SampleLoader], ranks: Ranks) -> None:
        self._feeds, self._ranks = feeds, ranks

    def __getitem__(self, key: tuple[int, int]) -> _Drawn:
        phase, number = key
        feed = self._feeds[phase]
        skipped: list[str] = []
        try:
            indices = self._ranks.share_of(number, feed.batch)
            samples = [feed.draw(index, skipped) for index in indices]
        except InputError as failure:
            return _Drawn([], [], str(failure))
        columns = zip(*samples, strict=True)
        return _Drawn([torch.from_numpy(np.stack(column)) for column in columns], skipped)


class _Keys:
    """A loader keeps its sampler for good, so this one is told where to start."""

    phase = first = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(itertools.repeat(self.phase), itertools.count(self.first))


class Batches:
    """The workers serve every phase, since a new one takes seconds to fill its texture banks."""

    def __init__(self, feeds: Sequence[SampleLoader], ranks: Ranks, workers: int = 0) -> None:
        self._feeds, self._ranks, self._keys = feeds, ranks, _Keys()
        self._named: set[str] = set()
        # The workers draw the next round while this one is replayed.
        ahead = _ROUND if any(feed.replays > 1 for feed in feeds) else 1
        self._loader = DataLoader(
            _HostBatches(feeds, ranks),
            None,
            sampler=self._keys,
            num_workers=workers,
            prefetch_factor=max(2, math.ceil(ahead / workers)) if workers else None,
            persistent_workers=workers > 0,
            pin_memory=ranks.device.type == "cuda",
        )

    def stream(self, phase: int = 0, first_step: int = 0) -> Iterator[list[Tensor]]:
        """Each step's batch, on the device. An earlier stream must not be used again."""
        feed = self._feeds[phase]
        round_ = _ROUND if feed.replays > 1 else 1
        block_steps = round_ * feed.replays
        drawn = self._drawn(phase, first_step // block_steps * round_)
        held: list[list[Tensor]] = []
        for step in itertools.count(first_step):
            if step % block_steps == 0:
                held.clear()
            # A stream that starts in a later round needs all the batches of its block.
            while len(held) < min(step % block_steps + 1, round_):
                held.append(next(drawn))
            batch = held[step % round_]
            yield feed.vary(batch, step, self._ranks) if feed.vary else batch

    def _drawn(self, phase: int, first: int) -> Iterator[list[Tensor]]:
        self._keys.phase, self._keys.first = phase, first
        for batch, skipped, failure in self._loader:
            if failure:
                raise InputError(failure)
            for fault in sorted(set(skipped) - self._named):
                log.warning("Skipping a sample. %s", fault)
            self._named.update(skipped)
            yield [each.to(self._ranks.device, non_blocking=True) for each in batch]
