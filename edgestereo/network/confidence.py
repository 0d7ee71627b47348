"""Confidence heads, which estimate whether each pixel's disparity is correct."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.constants import EVIDENCE_HALF_LEVEL, WARP_EDGE_MARGIN_PX
from edgestereo.network.encoders import TopDownFusion
from edgestereo.network.layers import LayerChain, conv
from edgestereo.network.sampling import sample_linear
from edgestereo.network.spec import EvidenceConfidenceSpec
from edgestereo.network.stage import StageResult

_CELL_PX = 4


class ConfidenceLogits(NamedTuple):
    correct: Tensor  # (B, 1, H, W): the disparity is correct
    too_near: Tensor | None = None  # (B, 1, H / 4, W / 4): the surface is nearer than the range

    def probabilities(self) -> list[Tensor]:
        """Return the confidence and, if there is one, the too-near map. They sum to at most 1."""
        if self.too_near is None:
            return [self.correct.sigmoid()]
        too_near = F.interpolate(self.too_near.sigmoid(), scale_factor=float(_CELL_PX))
        return [self.correct.sigmoid() * (1 - too_near), too_near]


class ConfidenceHead(nn.Module):
    """Predict a full-resolution confidence logit from the last stage's state."""

    def __init__(self, state_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(state_width, width), nn.ReLU(), conv(width, stride**2), nn.PixelShuffle(stride)
        )

    def forward(self, stages: Sequence[StageResult], views: Tensor) -> ConfidenceLogits:
        return ConfidenceLogits(self.layers(stages[-1].state).float())


def photometric_evidence(views: Tensor, disparity_px: Tensor) -> Tensor:
    """Return the photometric residual and the left view's contrast: (B, 2, H, W) in 0..1.

    Each is relative to its mean over 3x3 cells, which cancels a difference in exposure. The
    residual reveals wires thinner than a cell, and the contrast reveals textureless regions.
    """
    left, right = views.mean(1, keepdim=True).chunk(2)
    columns = torch.arange(left.shape[3], device=left.device).float()
    matched = (columns - disparity_px).clamp(min=0).minimum(columns[-1:] - WARP_EDGE_MARGIN_PX)
    both = torch.cat([left - sample_linear(right, matched, axis=3), left], 1)
    around = F.avg_pool2d(F.avg_pool2d(both, _CELL_PX), 3, 1, 1, count_include_pad=False)
    deviation = (both - F.interpolate(around, scale_factor=float(_CELL_PX))).abs()
    return deviation / (deviation + EVIDENCE_HALF_LEVEL)


class EvidenceConfidenceHead(nn.Module):
    """Predict confidence and too-near logits from the GRU states and the photometric evidence.

    Its receptive field is wide, since only the edges of a blank surface show that it is too near.
    """

    # Few pixels are too near, so an untrained head should mark none.
    _TOO_NEAR_BIAS = -3.0

    def __init__(self, spec: EvidenceConfidenceSpec, state_widths: Sequence[int]) -> None:
        super().__init__()
        self.from_state = conv(state_widths[-1], spec.width)
        self.from_evidence = nn.Conv2d(2, spec.width, _CELL_PX, _CELL_PX, bias=False)
        self.surround = LayerChain(state_widths[0], spec.surround, "none")
        widths, stride = {_CELL_PX: spec.width}, 2 * _CELL_PX
        for layer in spec.surround:
            widths[stride := stride * layer.stride] = layer.width
        self.add_back = TopDownFusion(widths, _CELL_PX)
        self.mix = conv(spec.width, spec.width, 3)
        self.correct = conv(spec.width, _CELL_PX**2)
        self.too_near = conv(spec.width, 1)
        nn.init.constant_(self.too_near.get_parameter("bias"), self._TOO_NEAR_BIAS)

    def forward(self, stages: Sequence[StageResult], views: Tensor) -> ConfidenceLogits:
        evidence = photometric_evidence(views, stages[-1].estimates_px[-1].detach())
        pyramid = self.surround.extend_pyramid({2 * _CELL_PX: stages[0].state})
        local = self.from_state(stages[-1].state) + self.from_evidence(evidence)
        pyramid[_CELL_PX] = local.relu()
        features = self.mix(self.add_back(pyramid)[_CELL_PX]).relu()
        correct = F.pixel_shuffle(self.correct(features).float(), _CELL_PX)
        return ConfidenceLogits(correct, self.too_near(features).float())
