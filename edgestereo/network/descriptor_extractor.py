"""The retrieval network, which maps a stereo pair to a descriptor vector."""

import copy

import torch
from torch import Tensor, nn

from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.model import StereoNetwork
from edgestereo.network.resnet import FoldedResNet, ResNet
from edgestereo.network.sampling import per_channel

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
# Fractions of the image width. They give disparity about the range of a normalised image.
_DISPARITY_MEAN, _DISPARITY_DEVIATION = 0.05, 0.03


def _pooled(maps: Tensor) -> Tensor:
    """Global average pooling (Equation 1), in FP32 so that a large map cannot overflow."""
    return maps.float().flatten(2).mean(2)


class DescriptorExtractor(nn.Module):
    output_names = ("descriptor",)
    mean: Tensor
    deviation: Tensor

    def __init__(self, spec: DescriptorSpec) -> None:
        super().__init__()
        self.spec = spec
        self.views = ResNet(spec.backbone, axes=2 if spec.method == "lr" else 3)
        self.depth = ResNet(spec.backbone, channels=1) if spec.method == "3d-d" else None
        self.stereo = StereoNetwork(spec.stereo).requires_grad_(False) if spec.stereo else None
        self.register_buffer("mean", per_channel(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("deviation", per_channel(_IMAGENET_DEVIATION), persistent=False)

    def train(self, mode: bool = True) -> "DescriptorExtractor":
        super().train(mode)
        if self.stereo:
            self.stereo.eval()
        return self

    def folded(self) -> "DescriptorExtractor":
        """Return an equivalent copy for inference that has no 3D convolution."""
        clone = copy.deepcopy(self)
        if clone.views.axes == 3:
            with torch.random.fork_rng(devices=[]):
                clone.views = FoldedResNet(clone.views)
        return clone.eval()

    def view_maps(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the last feature maps of (B, H, W, 3) uint8 views; for `lr`, left ones first."""
        views = [
            (each.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
            for each in (left, right)
        ]
        if self.views.axes == 3:
            joined = torch.stack(views, 2)
        else:
            joined = torch.cat(views, 0 if self.spec.method == "lr" else 1)
        maps: Tensor = self.views(joined)
        return maps

    def describe_views(self, left: Tensor, right: Tensor) -> Tensor:
        return _pooled(self.view_maps(left, right))

    def describe_disparity(self, disparity_px: Tensor) -> Tensor:
        """Return the descriptor of (B, H, W) disparity, in pixels at the spec's size."""
        assert self.depth is not None, "only 3d-d reads disparity"
        share = disparity_px.unsqueeze(1).clamp(min=0) * (1 / self.spec.size.width)
        return _pooled(self.depth((share - _DISPARITY_MEAN) * (1 / _DISPARITY_DEVIATION)))

    def forward(
        self, left: Tensor, right: Tensor, disparity_px: Tensor | None = None
    ) -> tuple[Tensor]:
        """Return (B, N) descriptors (Equations 2 and 6). `3d-d` estimates a missing disparity."""
        parts = [self.describe_views(left, right)]
        if self.spec.method == "lr":
            parts = list(parts[0].chunk(2))
        elif self.stereo:
            given_px = self.stereo(left, right)[0] if disparity_px is None else disparity_px
            parts.append(self.describe_disparity(given_px))
        return (torch.cat(parts, 1),)
