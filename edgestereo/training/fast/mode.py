"""Swapping the kernels in, so that the network keeps one definition."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgestereo.errors import BackendError
from edgestereo.network import band, layers, sampling, upsampling
from edgestereo.runtime.backends.native.library import load_library
from edgestereo.training import optimizers
from edgestereo.training.fast import convolutions, matching, muon

log = logging.getLogger(__name__)

_FAST_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv2d: convolutions.conv2d,
    band.band_scores: matching.band_scores,
    layers.unit_strength: matching.unit_strength,
    optimizers.newton_schulz: muon.newton_schulz,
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


@cache
def _has_kernels() -> bool:
    try:
        load_library()
    except BackendError as cause:
        log.warning("Training is slower without the native back end. %s", cause)
        return False
    return True


def fast_forms(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """The kernels use one thread, so a process with more keeps PyTorch's."""
    suits = device.type == "cpu" and precision == "fp32" and torch.get_num_threads() == 1
    return FastForms() if suits and _has_kernels() else nullcontext()
