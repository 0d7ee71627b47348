"""The feature and context encoders."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.constants import CONTRAST_FLOOR, HALF_RANGE
from edgestereo.network.layers import LayerChain, conv, normalise_channels, normed
from edgestereo.network.spec import (
    ArchitectureSpec,
    ContrastStemSpec,
    FeatureSpec,
    Norm,
    PlainStemSpec,
    TrunkSpec,
)

Pyramid = dict[int, Tensor]  # feature maps by stride


class PlainStem(nn.Module):
    def __init__(self, spec: PlainStemSpec, norm: Norm) -> None:
        super().__init__()
        self.layer = normed(conv(3, spec.width, spec.kernel, spec.stride), norm)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layer(images / HALF_RANGE - 1)
        return features


class ContrastStem(nn.Module):
    """A stride-4 stem that adds a contrast-normalised texture branch to a colour branch.

    Both read 0..255 directly. Folding the input scale into their weights saves two passes over
    the full-size images.
    """

    def __init__(self, spec: ContrastStemSpec) -> None:
        super().__init__()
        self.texture = nn.Conv2d(3, spec.width, 6, stride=4, padding=1, bias=False)
        self.mix = normed(conv(spec.width, spec.width), "batch", relu=False)
        self.colour = normed(nn.Conv2d(3, spec.width, 4, stride=4), "batch", relu=False)

    def forward(self, images: Tensor) -> Tensor:
        # Rounded to 16 bits, the kernels would no longer cancel a bright, flat background.
        with torch.autocast(images.device.type, enabled=False):
            kernels = self.texture.weight - self.texture.weight.mean((2, 3), keepdim=True)
            texture = F.conv2d(images, kernels / HALF_RANGE, stride=4, padding=1)
        texture = normalise_channels(texture, 1, CONTRAST_FLOOR)
        return torch.relu(self.mix(texture) + self.colour(images))


class Trunk(nn.Module):
    def __init__(self, spec: TrunkSpec) -> None:
        super().__init__()
        stem = spec.stem
        self.stem_stride = stem.stride
        self.stem = (
            PlainStem(stem, spec.norm) if isinstance(stem, PlainStemSpec) else ContrastStem(stem)
        )
        self.layers = LayerChain(stem.width, spec.layers, spec.norm)

    def forward(self, images: Tensor) -> Pyramid:
        return self.layers.extend_pyramid({self.stem_stride: self.stem(images)})


class TopDownFusion(nn.Module):
    """Upsample each coarse map of a pyramid and add it to the next finer one, down to `stride`."""

    def __init__(self, widths: dict[int, int], stride: int) -> None:
        super().__init__()
        self.strides = sorted((each for each in widths if each > stride), reverse=True)
        self.projections = nn.ModuleList(
            conv(widths[each], widths[each // 2]) for each in self.strides
        )

    def forward(self, pyramid: Pyramid) -> Pyramid:
        pyramid = dict(pyramid)
        for stride, project in zip(self.strides, self.projections, strict=True):
            enlarged = F.interpolate(project(pyramid[stride]), scale_factor=2.0, mode="bilinear")
            pyramid[stride // 2] = pyramid[stride // 2] + enlarged
        return pyramid


class FeatureEncoder(nn.Module):
    """Compute matching features. With `centred`, each cell's channels have zero mean."""

    def __init__(self, spec: FeatureSpec, *, centred: bool) -> None:
        super().__init__()
        self.centred = centred
        widths = spec.trunk.widths_by_stride()
        self.stride = spec.stride
        self.trunk = Trunk(spec.trunk)
        self.add_back = TopDownFusion(widths, spec.stride)
        self.head = LayerChain(widths[spec.stride], spec.head_layers, spec.head_norm)
        self.output = conv(self.head.width, spec.width, spec.kernel)

    def forward(self, views: Tensor) -> tuple[Tensor, Pyramid]:
        """Return the features, and the trunk's pyramid for a context encoder that shares it."""
        pyramid = self.trunk(views)
        weight: Tensor = self.output.weight
        bias: Tensor = self.output.get_parameter("bias")
        if self.centred:
            # Centring the weights saves a pass over the features.
            weight, bias = weight - weight.mean(0), bias - bias.mean(0)
        head = self.head(self.add_back(pyramid)[self.stride])
        return F.conv2d(head, weight, bias, padding=self.output.padding), pyramid


class ContextEncoder(nn.Module):
    def __init__(self, spec: ArchitectureSpec) -> None:
        super().__init__()
        context, widths = spec.context, spec.context_widths
        trunk_widths = (context.trunk or spec.features.trunk).widths_by_stride()
        self.trunk = Trunk(context.trunk) if context.trunk else None
        self.layers = LayerChain(trunk_widths[max(trunk_widths)], context.layers, context.norm)
        self.add_back = TopDownFusion(widths, context.add_back_to_stride or max(widths))

    def forward(self, views: Tensor, shared: Pyramid) -> Pyramid:
        """Return the left views' context. Both inputs hold left views, then right ones."""
        pairs = views.shape[0] // 2
        if self.trunk is None:
            pyramid = {stride: maps[:pairs] for stride, maps in shared.items()}
        else:
            pyramid = self.trunk(views[:pairs])
        context: Pyramid = self.add_back(self.layers.extend_pyramid(pyramid))
        return context
