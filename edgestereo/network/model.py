"""The stereo network: encoders, a cost volume, refinement stages and a confidence head."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.all_pairs import AllPairsCostVolume
from edgestereo.network.band import BandCostVolume
from edgestereo.network.confidence import ConfidenceHead, ConfidenceLogits, EvidenceConfidenceHead
from edgestereo.network.cost_volume import MatchLogits
from edgestereo.network.encoders import ContextEncoder, FeatureEncoder
from edgestereo.network.padding import padding_px
from edgestereo.network.spec import ArchitectureSpec, BandSpec, EvidenceConfidenceSpec
from edgestereo.network.stage import Stage, StageResult


class TrainingOutputs(NamedTuple):
    """Everything that the losses supervise. Maps are (B, 1, h, w), each at its own stride."""

    estimates_px: list[Tensor]  # in order; the last is the output, at full size
    match_logits: tuple[MatchLogits, ...]
    confidence_logits: ConfidenceLogits | None


class StereoNetwork(nn.Module):
    def __init__(self, spec: ArchitectureSpec) -> None:
        super().__init__()
        self.spec = spec
        widths = spec.context_widths
        self.features = FeatureEncoder(spec.features, centred=isinstance(spec.volume, BandSpec))
        self.context = ContextEncoder(spec)
        self.matcher = (
            BandCostVolume(spec.volume, spec.features, widths[spec.stages[0].stride])
            if isinstance(spec.volume, BandSpec)
            else AllPairsCostVolume(spec.volume, spec.features)
        )
        stages, output_strides = [], [stage.stride for stage in spec.stages[1:]] + [1]
        for index, stage in enumerate(spec.stages):
            lookup_width = self.matcher.lookup_widths[stage.stride]
            previous = spec.stages[index - 1] if index else None
            stages.append(Stage(stage, lookup_width, widths, previous, output_strides[index]))
        self.stages = nn.ModuleList(stages)
        self.confidence: nn.Module | None = None
        state_widths = [stage.state_width for stage in stages]
        if isinstance(spec.confidence, EvidenceConfidenceSpec):
            self.confidence = EvidenceConfidenceHead(spec.confidence, state_widths)
        elif spec.confidence:
            stride = stages[-1].stride
            self.confidence = ConfidenceHead(state_widths[-1], spec.confidence.width, stride)

    @property
    def output_names(self) -> list[str]:
        return self.spec.output_names

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def with_iterations(self, iterations: int | Sequence[int]) -> "StereoNetwork":
        """Return a network that shares these weights and runs other iteration counts."""
        clone = copy.copy(self)
        clone.spec = self.spec.with_iterations(iterations)
        return clone

    def training_outputs(
        self,
        views: Tensor,
        iterations: int | Sequence[int] | None = None,
        *,
        upsample_each: bool = False,
    ) -> TrainingOutputs:
        """Run on the result of `stack_views`, whose sides must be multiples of 32.

        `upsample_each` adds an upsampled estimate for every iteration, for the sequence loss.
        """
        features, shared = self.features(views)
        context = self.context(views, shared)
        cost = self.matcher(features, context)
        estimates_px, results = [cost.initial_disparity_px], list[StageResult]()
        for stage, count in zip(self.stages, self.spec.stage_iterations(iterations), strict=True):
            volume = cost.lookups[stage.stride]
            hidden = results[-1].hidden if results else None
            result = stage(estimates_px[-1], volume, context, hidden, count, upsample_each)
            estimates_px += result.estimates_px
            results.append(result)
        confidence_logits = self.confidence(results, views) if self.confidence else None
        return TrainingOutputs(estimates_px, cost.logits, confidence_logits)

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        """Map (B, H, W, 3) uint8 RGB views of any size to (B, H, W) float32 `output_names`."""
        height, width = left.shape[1:3]
        padding = side, _, top, _ = (*padding_px(width), *padding_px(height))
        outputs = self.training_outputs(F.pad(stack_views(left, right), padding, mode="replicate"))
        maps = [outputs.estimates_px[-1]]
        if outputs.confidence_logits is not None:
            maps += outputs.confidence_logits.probabilities()
        return tuple(each.squeeze(1)[:, top : top + height, side : side + width] for each in maps)


def stack_views(left: Tensor, right: Tensor) -> Tensor:
    """Stack two (B, H, W, 3) uint8 batches as (2B, 3, H, W) float32 in 0..255, left first."""
    # TensorRT takes uint8 only into a Cast, so the cast comes first.
    return torch.cat([left.float(), right.float()]).permute(0, 3, 1, 2)
