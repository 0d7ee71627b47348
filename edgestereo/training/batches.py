"""Batches of procedural scenes. A step's batch depends on the recipe and the step alone."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from edgestereo.data.sample import StereoSample
from edgestereo.data.scenes import ProceduralScenes
from edgestereo.formats.arrays import Size
from edgestereo.training.recipe import PhaseRecipe


class Batch(NamedTuple):
    left: Tensor  # (B, H, W, 3) uint8
    right: Tensor
    truth_px: Tensor  # (B, 1, H, W) float32

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(each.to(device, non_blocking=True) for each in self))


def make_batch(samples: Sequence[StereoSample]) -> Batch:
    return Batch(
        torch.from_numpy(np.stack([sample.left for sample in samples])),
        torch.from_numpy(np.stack([sample.right for sample in samples])),
        torch.from_numpy(np.stack([sample.disparity_px[None] for sample in samples])),
    )


class _StepBatches(Dataset[Batch]):
    def __init__(self, phase: PhaseRecipe, seed: int) -> None:
        self._batch = phase.batch
        self._scenes = ProceduralScenes(
            Size(phase.width, phase.height),
            phase.max_disparity_px,
            seed=seed,
            too_near_share=phase.too_near_share,
        )

    def __getitem__(self, step: int) -> Batch:
        first = step * self._batch
        return make_batch([self._scenes[index] for index in range(first, first + self._batch)])


def stream_batches(phase: PhaseRecipe, seed: int, first_step: int, workers: int) -> Iterator[Batch]:
    steps = itertools.count(first_step)
    return iter(DataLoader(_StepBatches(phase, seed), None, sampler=steps, num_workers=workers))
