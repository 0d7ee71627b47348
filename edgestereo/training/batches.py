"""Batches from worker processes. A step's batch depends on the recipe and the step alone."""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from edgestereo.errors import InputError
from edgestereo.training.lesson import Feed
from edgestereo.training.ranks import Ranks

log = logging.getLogger(__name__)


class _Drawn(NamedTuple):
    """Faults travel as text: the loader would wrap an exception in its worker's traceback."""

    batch: list[Tensor]
    skipped: list[str]
    failure: str = ""


class _StepBatches(Dataset[_Drawn]):
    def __init__(self, feed: Feed, ranks: Ranks) -> None:
        self._feed, self._ranks = feed, ranks

    def __getitem__(self, step: int) -> _Drawn:
        skipped: list[str] = []
        try:
            indices = self._ranks.share_of(step, self._feed.batch)
            samples = [self._feed.draw(index, skipped) for index in indices]
        except InputError as failure:
            return _Drawn([], [], str(failure))
        columns = zip(*samples, strict=True)
        return _Drawn([torch.from_numpy(np.stack(column)) for column in columns], skipped)


def stream_batches(
    feed: Feed, ranks: Ranks, first_step: int = 0, workers: int = 0
) -> Iterator[list[Tensor]]:
    loader = DataLoader(
        _StepBatches(feed, ranks),
        None,
        sampler=itertools.count(first_step),
        num_workers=workers,
        pin_memory=ranks.device.type == "cuda",
    )
    named: set[str] = set()
    for batch, skipped, failure in loader:
        if failure:
            raise InputError(failure)
        for fault in sorted(set(skipped) - named):
            log.warning("Skipping a sample. %s", fault)
        named.update(skipped)
        yield [each.to(ranks.device, non_blocking=True) for each in batch]
