"""Swapping the kernels in, so that the network keeps one definition."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgestereo.network import band, layers, sampling, upsampling
from edgestereo.training.fast import convolutions, matching
from edgestereo.training.fast.kernels import kernels_suit


def _pad(maps: Tensor, pad: Sequence[int], **_: object) -> Any:
    """PyTorch copies slowly even where there is nothing to add."""
    return NotImplemented if any(pad) else maps


_FAST_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv2d: convolutions.conv2d,
    F.pad: _pad,
    band.band_scores: matching.band_scores,
    layers.unit_strength: matching.unit_strength,
    sampling.read_levels: matching.read_levels,
    upsampling.gated_mean: matching.gated_mean,
}


class FastForms(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (fast := _FAST_FORMS.get(func)) and args:
            tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
            suits = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
            if suits and (result := fast(*args, **kwargs)) is not NotImplemented:
                return result
        return func(*args, **kwargs)


def fast_forms(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    return FastForms() if precision == "fp32" and kernels_suit(device) else nullcontext()
