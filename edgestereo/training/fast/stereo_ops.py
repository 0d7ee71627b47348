"""Autograd functions for the stereo operations. Unsupported arguments return NotImplemented."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from edgestereo.network.constants import UPSAMPLER_OWN_WEIGHT
from edgestereo.training.fast.kernels import Map, call, new_map, round_up_to_lanes


def _fills_lanes(maps: Tensor) -> bool:
    return round_up_to_lanes(maps.shape[1]) == maps.shape[1]


class _BandScores(Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, top: int) -> Tensor:
        ctx.save_for_backward(features := Map(features).tensor)
        ctx.top = top
        band = features.new_zeros(len(features) // 2, top + 2, *features.shape[2:])
        call("band_scores_forward", *map(Map, features.chunk(2)), top, band)
        return band

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (features,) = ctx.saved_tensors
        result = new_map(features, features.shape[1]).tensor.zero_()
        views, grad_views = map(Map, features.chunk(2)), map(Map, result.chunk(2))
        call("band_scores_backward", *views, ctx.top, gradients[0], *grad_views)
        return result, None


def band_scores(features: Tensor, top: int, block: int) -> Any:
    if not _fills_lanes(features):
        return NotImplemented
    return _BandScores.apply(features, top)  # type: ignore[no-untyped-call]


class _SampleLinear(Function):
    @staticmethod
    def forward(ctx: Any, volume: Tensor, position: Tensor) -> Tensor:
        ctx.save_for_backward(position := position.contiguous())
        batch, levels, height, width = ctx.shape = volume.shape
        ctx.sizes = batch, levels, position.shape[1], height * width
        scores = torch.empty_like(position)
        call("read_levels_forward", volume, position, scores, *ctx.sizes)
        return scores

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        result = gradients[0].new_zeros(ctx.shape)
        call("read_levels_backward", result, *ctx.saved_tensors, gradients[0], *ctx.sizes)
        return result, None


def sample_linear(volume: Tensor, position: Tensor, axis: int = 1) -> Any:
    if axis != 1 or position.requires_grad or volume[:, 0].shape != position[:, 0].shape:
        return NotImplemented
    return _SampleLinear.apply(volume, position)  # type: ignore[no-untyped-call]


class _GatedMean(Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, steps_px: Tensor) -> Tensor:
        totals, means = (new_map(logits, logits.shape[1] // steps_px.shape[1]) for _ in range(2))
        totals.tensor.fill_(UPSAMPLER_OWN_WEIGHT)
        maps = Map(logits), Map(steps_px), totals, means
        call("gated_mean_forward", *maps)
        ctx.save_for_backward(*(each.tensor for each in maps))
        return means.tensor

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        logits, steps_px, totals, means = ctx.saved_tensors
        grad_logits, grad_steps = (new_map(each, each.shape[1]) for each in (logits, steps_px))
        maps = map(Map, (logits, steps_px, means, gradients[0] / totals))
        call("gated_mean_backward", *maps, grad_logits, grad_steps)
        return grad_logits.tensor, grad_steps.tensor


def gated_mean(logits: Tensor, steps_px: Tensor) -> Any:
    if not _fills_lanes(logits) or logits.shape[1] % (4 * steps_px.shape[1]):
        return NotImplemented
    return _GatedMean.apply(logits, steps_px)  # type: ignore[no-untyped-call]


class _NormaliseChannels(Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, power: int, floor: float) -> Tensor:
        output, gains = new_map(maps, maps.shape[1]), maps.new_empty(maps[:, 0].shape)
        call("unit_strength_forward", Map(maps), power, float(floor), gains, output)
        ctx.save_for_backward(output.tensor, gains)
        ctx.power = power
        return output.tensor

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        output, gains = ctx.saved_tensors
        result = new_map(output, output.shape[1])
        call("unit_strength_backward", Map(output), ctx.power, gains, Map(gradients[0]), result)
        return result.tensor, None, None


def normalise_channels(maps: Tensor, power: int, floor: float) -> Any:
    if not _fills_lanes(maps):
        return NotImplemented
    return _NormaliseChannels.apply(maps, power, floor)  # type: ignore[no-untyped-call]
