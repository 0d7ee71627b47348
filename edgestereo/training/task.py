"""What the loop needs to know about a network and its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from edgestereo.formats.arrays import Array, Image
from edgestereo.network.checkpoint_file import TrainingStage
from edgestereo.training.ranks import Ranks


class SampleLoader(NamedTuple):
    batch: int
    # From an index to one sample's arrays. It adds the faults of what it skips to the list.
    draw: Callable[[int, list[str]], Sequence[Array]]
    replays: int = 1  # steps that use each drawn batch
    # From a drawn batch on the device, and a step, to that step's batch.
    vary: Callable[[Sequence[Tensor], int, Ranks], list[Tensor]] | None = None


class Validation(NamedTuple):
    figures: dict[str, float]
    summary: str
    pictures: dict[str, Image]


class TrainingTask(ABC):
    network: nn.Module
    earlier_stages: tuple[TrainingStage, ...] = ()
    static_graph = True  # whether every step uses the same weights

    @property
    @abstractmethod
    def batch_sizes(self) -> set[int]:
        """Those of all its feeds."""

    @abstractmethod
    def phase_at(self, progress: float) -> int: ...

    @abstractmethod
    def feed(self, phase: int) -> SampleLoader: ...

    @abstractmethod
    def predict(self, batch: Sequence[Tensor], phase: int) -> Any:
        """It runs in mixed precision, and `loss` does not."""

    @abstractmethod
    def loss(self, prediction: Any, batch: Sequence[Tensor]) -> Tensor: ...

    @abstractmethod
    def validate(self, device: torch.device) -> Validation: ...

    @abstractmethod
    def save(self, path: Path, stages: tuple[TrainingStage, ...]) -> None: ...
