"""The one stereo network, assembled from the parts that its spec picks."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.all_pairs import AllPairsMatcher
from edgestereo.network.band import BandMatcher
from edgestereo.network.confidence import ConfidenceHead, ConfidenceLogits, EvidenceConfidenceHead
from edgestereo.network.encoders import ContextEncoder, FeatureEncoder
from edgestereo.network.padding import padding_px
from edgestereo.network.spec import ArchitectureSpec, BandSpec, EvidenceConfidenceSpec
from edgestereo.network.stage import Stage, StageResult
from edgestereo.network.volume import MatchLogits


class TrainingOutputs(NamedTuple):
    """Everything that training supervises. Maps are (B, 1, h, w), each at its own stride."""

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
            BandMatcher(spec.volume, spec.features, widths[spec.stages[0].stride])
            if isinstance(spec.volume, BandSpec)
            else AllPairsMatcher(spec.volume, spec.features)
        )
        output_strides = [stage.stride for stage in spec.stages[1:]] + [1]
        stages = [
            Stage(
                stage,
                window=self.matcher.windows[stage.stride],
                context_widths=widths,
                previous=spec.stages[index - 1] if index else None,
                output_stride=output_strides[index],
            )
            for index, stage in enumerate(spec.stages)
        ]
        self.stages = nn.ModuleList(stages)
        self.confidence: nn.Module | None = None
        state_widths = [stage.state_width for stage in stages]
        if isinstance(spec.confidence, EvidenceConfidenceSpec):
            self.confidence = EvidenceConfidenceHead(spec.confidence, state_widths)
        elif spec.confidence:
            self.confidence = ConfidenceHead(
                state_widths[-1], spec.confidence.width, stages[-1].stride
            )

    @property
    def output_names(self) -> list[str]:
        return self.spec.output_names

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def with_iterations(self, iterations: int | Sequence[int]) -> "StereoNetwork":
        """The same weights, with other counts as their own."""
        twin = copy.copy(self)
        twin.spec = self.spec.with_iterations(iterations)
        return twin

    def trace(
        self,
        views: Tensor,
        iterations: int | Sequence[int] | None = None,
        *,
        upsample_each: bool = False,
    ) -> TrainingOutputs:
        """Run on the output of `stack_views`, whose sides must be multiples of 32."""
        features, shared = self.features(views)
        context = self.context(views, shared)
        matches = self.matcher(features, context)
        estimates_px, results = [matches.start_px], list[StageResult]()
        for stage, count in zip(self.stages, self.spec.stage_iterations(iterations), strict=True):
            volume = matches.volumes[stage.stride]
            hidden = results[-1].hidden if results else None
            result = stage(estimates_px[-1], volume, context, hidden, count, upsample_each)
            estimates_px += result.estimates_px
            results.append(result)
        confidence_logits = self.confidence(results, views) if self.confidence else None
        return TrainingOutputs(estimates_px, matches.logits, confidence_logits)

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        """(B, H, W, 3) uint8 RGB of any size -> (B, H, W) float32 maps, as in `output_names`."""
        height, width = left.shape[1:3]
        padding = side, _, top, _ = (*padding_px(width), *padding_px(height))
        trace = self.trace(F.pad(stack_views(left, right), padding, mode="replicate"))
        maps = [trace.estimates_px[-1]]
        if trace.confidence_logits is not None:
            maps += trace.confidence_logits.probabilities()
        return tuple(each.squeeze(1)[:, top : top + height, side : side + width] for each in maps)


def stack_views(left: Tensor, right: Tensor) -> Tensor:
    """Two (B, H, W, 3) uint8 batches -> (2B, 3, H, W) float32 in 0..255, left views first."""
    # TensorRT takes uint8 only into a Cast, so that comes before anything else.
    return torch.cat([left.float(), right.float()]).permute(0, 3, 1, 2)
