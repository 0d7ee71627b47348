"""Autograd functions for convolution. Their outputs are channels-last."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from edgestereo.runtime.backends.native.convolutions import WINOGRAD_POINTS_FROM_TAPS
from edgestereo.training.fast.kernels import Map, call, new_map, pad_to_lanes, round_up_to_lanes

_POINTS_FROM_TAPS = torch.tensor(WINOGRAD_POINTS_FROM_TAPS)
_POINTS_FROM_FLIPPED_TAPS = _POINTS_FROM_TAPS.flip(1)
# On fewer tiles, transforming the weights costs more than Winograd saves.
_MIN_WINOGRAD_PIXELS = 256


def _first_channels(maps: Map, count: int) -> Tensor:
    # A copy, because autograd would not let an in-place ReLU overwrite a view.
    return maps.tensor if maps.tensor.shape[1] == count else maps.tensor[:, :count].clone()


def _winograd(maps: Map, taps: Tensor, bias: Tensor | None, transform: Tensor) -> Tensor:
    """Convolve with (3, 3, input, output) `taps` by Winograd's F(4x4, 3x3)."""
    width = taps.shape[3]
    output = new_map(maps.tensor, round_up_to_lanes(width))
    points = transform @ pad_to_lanes(taps, 2, 3).reshape(9, -1)
    call("winograd_forward", maps, points, bias, output)
    return _first_channels(output, width)


class Winograd(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        maps = Map(pad_to_lanes(x, 1))
        ctx.save_for_backward(maps.tensor, weight)
        bias = None if bias is None else pad_to_lanes(bias, 0)
        return _winograd(maps, weight.permute(2, 3, 1, 0), bias, _POINTS_FROM_TAPS)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradient, grad_x = Map(pad_to_lanes(gradients[0], 1)), None
        if ctx.needs_input_grad[0]:
            taps = weight.permute(2, 3, 0, 1)
            grad_x = _winograd(gradient, taps, None, _POINTS_FROM_FLIPPED_TAPS)
        width, width_in = weight.shape[:2]
        grad_bias = x.new_zeros(round_up_to_lanes(width))
        grad_points = x.new_zeros(36, x.shape[1] * len(grad_bias))
        call("winograd_weight_gradient", Map(x), gradient, grad_points, grad_bias)
        grad_taps = (_POINTS_FROM_TAPS.T @ grad_points).view(3, 3, -1, len(grad_bias))
        grad_weight = grad_taps.permute(3, 2, 0, 1)[:width, :width_in]
        return grad_x, grad_weight, grad_bias[:width] if ctx.needs_input_grad[2] else None


class Direct(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
    ) -> Tensor:
        width, _, _, kernel = weight.shape
        ctx.geometry = kernel, stride, padding
        maps = Map(x, dense=kernel > 1)
        ctx.save_for_backward(maps.tensor, weight)
        rows, columns = ((side + 2 * padding - kernel) // stride + 1 for side in x.shape[2:])
        output = new_map(x, round_up_to_lanes(width), (rows, columns))
        taps = pad_to_lanes(weight.permute(2, 3, 1, 0), 3)
        bias = None if bias is None else pad_to_lanes(bias, 0)
        call("direct_forward", maps, taps, bias, output, *ctx.geometry)
        return _first_channels(output, width)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        width, width_in, _, kernel = weight.shape
        gradient = Map(pad_to_lanes(gradients[0], 1))
        grad_x = grad_weight = grad_bias = None
        if ctx.needs_input_grad[0]:
            transposed = pad_to_lanes(weight.permute(0, 2, 3, 1).flatten(1), 0, 1)
            if ctx.geometry == (1, 1, 0):
                result = new_map(x, round_up_to_lanes(width_in))
                call("direct_forward", gradient, transposed, None, result, *ctx.geometry)
            else:
                (result := new_map(x, width_in)).tensor.zero_()
                call("direct_input_gradient", result, transposed, gradient, *ctx.geometry)
            grad_x = result.tensor[:, :width_in]
        if any(ctx.needs_input_grad[1:]):
            sums = x.new_zeros(round_up_to_lanes(width))
            grad_taps = x.new_zeros(kernel, kernel, width_in, len(sums))
            call("direct_weight_gradient", Map(x), gradient, grad_taps, sums, *ctx.geometry)
            grad_weight = grad_taps.permute(3, 2, 0, 1)[:width]
            grad_bias = sums[:width] if ctx.needs_input_grad[2] else None
        return grad_x, grad_weight, grad_bias, None, None


def _square(value: object) -> int | None:
    if isinstance(value, tuple | list) and len(set(value)) == 1:
        value = value[0]
    return value if isinstance(value, int) else None


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: int = 1,
) -> Any:
    """Compute `F.conv2d`, or return NotImplemented for arguments that no kernel supports."""
    kernel, step, margin = _square(weight.shape[2:]), _square(stride), _square(padding)
    if kernel is None or step is None or margin is None or margin >= kernel:
        return NotImplemented
    if groups != 1 or _square(dilation) != 1 or x.ndim != 4 or x.shape[1] != weight.shape[1]:
        return NotImplemented
    if (kernel, step, margin) == (3, 1, 1) and x.numel() >= _MIN_WINOGRAD_PIXELS * x.shape[1]:
        return Winograd.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return Direct.apply(x, weight, bias, step, margin)  # type: ignore[no-untyped-call]
