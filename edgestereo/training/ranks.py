"""The processes of one run, as `torchrun` starts them. Without it, there is one."""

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

from edgestereo.errors import BackendError, EdgeStereoError, InputError

Value = TypeVar("Value")
# The others wait while the first rank validates and saves.
_PATIENCE = datetime.timedelta(hours=1)


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def mean_over_ranks(value: torch.Tensor) -> torch.Tensor:
    """Every rank must call it, in the same order. No gradient passes."""
    if not (dist.is_available() and dist.is_initialized()):
        return value
    total = value.detach().clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    def from_first(self, make: Callable[[], Value]) -> Value:
        """Only the first rank calls `make`. Every rank gets its value, or its error."""
        if self.count == 1:
            return make()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = make()
            except EdgeStereoError as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, device=self.device)
        value: Value = outcome[0]
        if outcome[1]:
            raise outcome[1]
        return value

    def check_divides(self, batch: int) -> None:
        if batch % self.count:
            raise InputError(
                f"A batch of {batch} does not divide among {self.count} processes. "
                "Change the recipe's batch, or their number."
            )

    def share_of(self, step: int, batch: int) -> range:
        """The indices of this rank's samples. A step's whole batch is the same for any count."""
        own = batch // self.count
        first = step * batch + self.rank * own
        return range(first, first + own)


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError("This PyTorch sees no CUDA GPU. Install a CUDA build, or use the CPU.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def joined_ranks(device_name: str) -> Iterator[Ranks]:
    """Let go of any DDP module before leaving: the group's threads end with its last reference.

    A Gloo thread that is still there when Python shuts down can abort the process.
    """
    device = pick_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    # Torch would import this later, and its default arguments would then hold the group for good.
    importlib.import_module("torch.distributed.nn.functional")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size())
    finally:
        gc.collect()  # A reference cycle can still hold the group.
        dist.destroy_process_group()
