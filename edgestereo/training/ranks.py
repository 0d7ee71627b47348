"""Distributed training: the processes that `torchrun` starts, or a single one without it."""

import datetime
import gc
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from edgestereo.errors import BackendError, EdgeStereoError

Value = TypeVar("Value")
# The other ranks wait while rank 0 validates and saves.
_TIMEOUT = datetime.timedelta(hours=1)


def is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"


def mean_over_ranks(value: torch.Tensor) -> torch.Tensor:
    """Average a value over the ranks, without a gradient. All must call it in the same order."""
    if not (dist.is_available() and dist.is_initialized()):
        return value
    total = value.detach().clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    def __str__(self) -> str:
        return f"{self.world_size} x " * (self.world_size > 1) + self.device.type

    def run_on_rank_zero(self, function: Callable[[], Value]) -> Value:
        """Call `function` on rank 0 only, and return its value or raise its error on every rank."""
        if self.world_size == 1:
            return function()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = function()
            except EdgeStereoError as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, device=self.device)
        value: Value = outcome[0]
        if outcome[1]:
            raise outcome[1]
        return value

    def sample_indices(self, step: int, batch_size: int) -> range:
        """Return this rank's part of a step's batch, which is the same for any world size."""
        per_rank = batch_size // self.world_size
        first = step * batch_size + self.rank * per_rank
        return range(first, first + per_rank)


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError("This PyTorch sees no CUDA GPU. Install a CUDA build, or use the CPU.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def init_distributed(device_name: str) -> Iterator[Ranks]:
    """Join the process group. Release any DDP module before the block ends.

    Any reference keeps the group's threads alive, and a Gloo thread can abort Python's exit.
    """
    device = pick_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    # Torch would import this later, and its default arguments would then keep the group alive.
    importlib.import_module("torch.distributed.nn.functional")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size())
    finally:
        gc.collect()  # A reference cycle can still hold the group.
        dist.destroy_process_group()
