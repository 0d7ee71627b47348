"""Calling the kernels of csrc/training*.cpp on PyTorch tensors."""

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


def kernels_available(device: torch.device) -> bool:
    """Return whether to use the kernels. They use one thread, so PyTorch's win with more."""
    return device.type == "cpu" and torch.get_num_threads() == 1 and _has_kernels()


class Map:
    """A (B, C, H, W) tensor as the kernels' `Map` struct, copied only if not channels-last."""

    def __init__(self, tensor: Tensor, *, dense: bool = False) -> None:
        batch, channels, height, width = tensor.shape
        step = channels if dense else tensor.stride(3)
        if step < channels or tensor.stride() != (height * width * step, 1, width * step, step):
            tensor, step = tensor.contiguous(memory_format=torch.channels_last), channels
        self.tensor = tensor
        fields = tensor.data_ptr(), batch, height, width, channels, step
        self._as_parameter_ = (ctypes.c_int64 * len(fields))(*fields)


def new_map(like: Tensor, channels: int, size_hw: tuple[int, int] | None = None) -> Map:
    shape = like.shape[0], channels, *(size_hw or like.shape[2:])
    return Map(torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last))


def round_up_to_lanes(count: int) -> int:
    return count + -count % load_library().lanes


def pad_to_lanes(tensor: Tensor, *axes: int) -> Tensor:
    """Zero-pad these axes to a multiple of the SIMD width."""
    extra = [0] * (2 * tensor.ndim)
    for axis in axes:
        extra[-2 * axis - 1] = -tensor.shape[axis] % load_library().lanes
    return F.pad(tensor, extra) if any(extra) else tensor


def call(name: str, *arguments: Map | Tensor | int | float | None) -> None:
    """Call a kernel. Tensors are made contiguous, so an output must be contiguous already."""
    contiguous = [each.contiguous() if isinstance(each, Tensor) else each for each in arguments]
    getattr(load_library().functions, name)(*map(_to_ctype, contiguous))


def _to_ctype(argument: Map | Tensor | int | float | None) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    return ctypes.c_double(argument) if isinstance(argument, float) else argument
