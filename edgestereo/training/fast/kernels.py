"""Calling the kernels of csrc/training*.cpp on PyTorch's tensors."""

import ctypes
import logging
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from edgestereo.errors import BackendError
from edgestereo.runtime.backends.native.library import load_library

log = logging.getLogger(__name__)


@cache
def _has_kernels() -> bool:
    try:
        load_library()
    except BackendError as cause:
        log.warning("Training is slower without the native back end. %s", cause)
        return False
    return True


def kernels_suit(device: torch.device) -> bool:
    """They use one thread, so a process with more keeps PyTorch's own."""
    return device.type == "cpu" and torch.get_num_threads() == 1 and _has_kernels()


class Map:
    """A (B, C, H, W) tensor as the kernels' `Map`. It is copied only if its layout needs that."""

    def __init__(self, tensor: Tensor, *, dense: bool = False) -> None:
        batch, channels, height, width = tensor.shape
        step = channels if dense else tensor.stride(3)
        if step < channels or tensor.stride() != (height * width * step, 1, width * step, step):
            tensor, step = tensor.contiguous(memory_format=torch.channels_last), channels
        self.tensor = tensor
        words = tensor.data_ptr(), batch, height, width, channels, step
        self._as_parameter_ = (ctypes.c_int64 * len(words))(*words)


def new_map(like: Tensor, channels: int, size_hw: tuple[int, int] | None = None) -> Map:
    shape = like.shape[0], channels, *(size_hw or like.shape[2:])
    return Map(torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last))


def whole_vectors(count: int) -> int:
    return count + -count % load_library().lanes


def padded(tensor: Tensor, *axes: int) -> Tensor:
    """With zeros that fill the last vector along each of these axes."""
    extra = [0] * (2 * tensor.ndim)
    for axis in axes:
        extra[-2 * axis - 1] = -tensor.shape[axis] % load_library().lanes
    return F.pad(tensor, extra) if any(extra) else tensor


def call(name: str, *arguments: Map | Tensor | int | float | None) -> None:
    """Tensors go as pointers to their contiguous form, so outputs must be contiguous already."""
    held = [each.contiguous() if isinstance(each, Tensor) else each for each in arguments]
    getattr(load_library().functions, name)(*map(_word, held))


def _word(argument: Map | Tensor | int | float | None) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    return ctypes.c_double(argument) if isinstance(argument, float) else argument
