"""The networks' building blocks: convolutions, norms and encoder layers."""

import math
from collections.abc import Callable, Iterable
from typing import Literal, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from edgestereo.network.spec import LayerSpec, Norm

Function = TypeVar("Function", bound=Callable[..., object])
_NORMS: dict[Norm, Callable[[int], nn.Module]] = {
    "batch": nn.BatchNorm2d,
    "group": lambda width: nn.GroupNorm(math.gcd(width, width // 8), width),
    "instance": nn.InstanceNorm2d,
    "none": nn.Identity,
}


def replaceable(function: Function) -> Function:
    """Let training substitute a C++ kernel for `function`, whose first argument is a tensor."""
    return cast(Function, wrap_torch_function(lambda first, *_, **__: (first,))(function))


def conv(width_in: int, width: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width_in, width, kernel, stride, padding=kernel // 2, groups=groups)


def fused_convs(x: Tensor, *convolutions: nn.Module) -> Tensor:
    """Run stride-1 convolutions of one kernel size as one, concatenating their outputs."""
    weight, bias = (
        torch.cat([each.get_parameter(name) for each in convolutions])
        for name in ("weight", "bias")
    )
    return F.conv2d(x, weight, bias, padding=int(weight.shape[3]) // 2)


def normed(convolution: nn.Conv2d, norm: Norm, *, relu: bool = True) -> nn.Sequential:
    layers = nn.Sequential(convolution, _NORMS[norm](convolution.out_channels))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


@replaceable
def normalise_channels(maps: Tensor, power: Literal[1, 2], floor: float) -> Tensor:
    """Divide each cell of (B, C, H, W) by its channels' mean magnitude (power 1) or RMS (2)."""
    if power == 1:
        return maps * (maps.abs().mean(1, keepdim=True) + floor).reciprocal()
    # Written out, because TensorRT 10.3 may refuse LayerNormalization in a typed network.
    return maps / ((maps * maps).mean(1, keepdim=True) + floor).sqrt()


def plain_layer(width_in: int, spec: LayerSpec, norm: Norm) -> nn.Module:
    return normed(conv(width_in, spec.width, spec.kernel, spec.stride), norm)


def depthwise_layer(width_in: int, spec: LayerSpec, norm: Norm, *, relu: bool = True) -> nn.Module:
    return nn.Sequential(
        normed(conv(width_in, width_in, spec.kernel, spec.stride, width_in), norm, relu=relu),
        normed(conv(width_in, spec.width), norm, relu=relu),
    )


class ResidualBlock(nn.Module):
    def __init__(self, width_in: int, spec: LayerSpec, norm: Norm) -> None:
        super().__init__()
        self.first = plain_layer(width_in, spec, norm)
        self.second = normed(conv(spec.width, spec.width, spec.kernel), norm)
        self.shortcut: nn.Module = nn.Identity()
        if spec.stride > 1 or width_in != spec.width:
            self.shortcut = normed(conv(width_in, spec.width, 1, spec.stride), norm, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.shortcut(x) + self.second(self.first(x)))


class GhostModule(nn.Module):
    """Compute half of the channels by a cheap depthwise convolution of the other half."""

    def __init__(self, width_in: int, width: int, kernel: int, norm: Norm, *, relu: bool) -> None:
        super().__init__()
        half = (width + 1) // 2
        self.width = width
        self.primary = normed(conv(width_in, half), norm, relu=relu)
        self.cheap = normed(conv(half, half, kernel, groups=half), norm, relu=relu)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], 1)[:, : self.width]


class GhostBottleneck(nn.Module):
    """The bottleneck block of GhostNet (Han et al., CVPR 2020)."""

    def __init__(self, width_in: int, spec: LayerSpec, norm: Norm) -> None:
        super().__init__()
        wide = 2 * spec.width
        self.body = nn.Sequential(GhostModule(width_in, wide, spec.kernel, norm, relu=True))
        if spec.stride > 1:
            self.body.append(
                normed(conv(wide, wide, spec.kernel, spec.stride, wide), norm, relu=False)
            )
        self.body.append(GhostModule(wide, spec.width, spec.kernel, norm, relu=False))
        self.shortcut: nn.Module = nn.Identity()
        if spec.stride > 1 or width_in != spec.width:
            self.shortcut = depthwise_layer(width_in, spec, norm, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.shortcut(x), self.body(x))


_LAYERS: dict[str, Callable[[int, LayerSpec, Norm], nn.Module]] = {
    "conv": plain_layer,
    "residual": ResidualBlock,
    "depthwise": depthwise_layer,
    "ghost": GhostBottleneck,
}


class LayerChain(nn.Sequential):
    """A sequence of layers, built from their specs."""

    def __init__(self, width_in: int, specs: Iterable[LayerSpec], norm: Norm) -> None:
        super().__init__()
        self.width = width_in
        self.strides: list[int] = []
        for spec in specs:
            self.append(_LAYERS[spec.kind](self.width, spec, norm))
            self.strides.append(spec.stride)
            self.width = spec.width

    def extend_pyramid(self, pyramid: dict[int, Tensor]) -> dict[int, Tensor]:
        """Run on a pyramid's coarsest map, and add the last output at each stride to a copy."""
        pyramid = dict(pyramid)
        for layer, step in zip(self, self.strides, strict=True):
            stride = max(pyramid)
            pyramid[stride * step] = layer(pyramid[stride])
        return pyramid
