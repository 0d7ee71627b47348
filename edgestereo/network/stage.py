"""A refinement stage: GRU iterations at one stride, then convex upsampling."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.cost_volume import CostLookup
from edgestereo.network.encoders import Pyramid
from edgestereo.network.gru import GruStack
from edgestereo.network.layers import conv
from edgestereo.network.spec import ResidualUpdateSpec, SoftmaxUpsamplerSpec, StageSpec
from edgestereo.network.updates import PropagationUpdate, ResidualUpdate
from edgestereo.network.upsampling import GatedUpsampler, SoftmaxUpsampler


class StageResult(NamedTuple):
    estimates_px: list[Tensor]  # one for each iteration, and the upsampled ones
    hidden: Tensor
    context: Tensor
    motion: Tensor

    @property
    def state(self) -> Tensor:
        return torch.cat([self.hidden, self.context, self.motion], 1)


class StateFusion(nn.Module):
    """Fuse the previous, coarser stage's hidden state into this stage's context."""

    def __init__(self, context_width: int, previous_width: int, width: int) -> None:
        super().__init__()
        self.from_context = conv(context_width, width, 3)
        self.from_previous = conv(previous_width, width)

    def forward(self, context: Tensor, previous_hidden: Tensor) -> Tensor:
        carried = F.interpolate(self.from_previous(previous_hidden), scale_factor=2.0)
        return torch.relu(self.from_context(context) + carried)


class Stage(nn.Module):
    def __init__(
        self,
        spec: StageSpec,
        lookup_width: int,
        context_widths: dict[int, int],
        previous: StageSpec | None,
        output_stride: int,
    ) -> None:
        super().__init__()
        self.stride, self.level_strides = spec.stride, spec.level_strides
        hidden_width = spec.levels[0].width
        widths = [context_widths[stride] for stride in spec.level_strides]
        self.handover = None
        if previous:
            self.handover = StateFusion(widths[0], previous.levels[0].width, hidden_width)
            widths[0] = hidden_width
        self.state_width = hidden_width + widths[0] + spec.update.width
        self.gru = GruStack(spec, widths)
        self.update = (
            ResidualUpdate(spec.update, lookup_width, hidden_width, spec.stride)
            if isinstance(spec.update, ResidualUpdateSpec)
            else PropagationUpdate(spec.update, lookup_width, hidden_width, spec.stride)
        )
        factor = spec.stride // output_stride
        self.upsampler = (
            SoftmaxUpsampler(spec.upsampler, hidden_width, factor)
            if isinstance(spec.upsampler, SoftmaxUpsamplerSpec)
            else GatedUpsampler(spec.upsampler, hidden_width, widths[0], factor)
        )

    def forward(
        self,
        disparity_px: Tensor,
        volume: CostLookup,
        context: Pyramid,
        previous_hidden: Tensor | None,
        iterations: int,
        upsample_each: bool,
    ) -> StageResult:
        contexts = [context[stride] for stride in self.level_strides]
        if self.handover:
            contexts[0] = self.handover(contexts[0], previous_hidden)
        hidden, biases = self.gru.start(contexts)
        estimates_px = []
        for remaining in reversed(range(iterations)):
            motion, advance = self.update(disparity_px.detach(), volume)
            hidden = self.gru(hidden, biases, motion)
            disparity_px = advance(hidden[0])
            estimates_px.append(disparity_px)
            if upsample_each or not remaining:
                estimates_px.append(self.upsampler(disparity_px, hidden[0], contexts[0]))
        return StageResult(estimates_px, hidden[0], contexts[0], motion)
