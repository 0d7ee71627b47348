"""Substituting the kernels at run time, so that the network has a single definition."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgestereo.network import band, layers, sampling, upsampling
from edgestereo.training.fast import convolutions, stereo_ops
from edgestereo.training.fast.kernels import kernels_available


def _pad(maps: Tensor, pad: Sequence[int], **_: object) -> Any:
    """Skip a padding of zero width, for which PyTorch would make a slow copy."""
    return NotImplemented if any(pad) else maps


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv2d: convolutions.conv2d,
    F.pad: _pad,
    band.band_scores: stereo_ops.band_scores,
    layers.normalise_channels: stereo_ops.normalise_channels,
    sampling.sample_linear: stereo_ops.sample_linear,
    upsampling.gated_mean: stereo_ops.gated_mean,
}


class NativeKernelMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (fast := _REPLACEMENTS.get(func)) and args:
            tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
            supported = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
            if supported and (result := fast(*args, **kwargs)) is not NotImplemented:
                return result
        return func(*args, **kwargs)


def native_kernels(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    usable = precision == "fp32" and kernels_available(device)
    return NativeKernelMode() if usable else nullcontext()
