"""A stack of one to three ConvGRUs at successive strides, which exchange hidden states."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.layers import LayerChain, conv, fused_convs
from edgestereo.network.spec import DeepStartSpec, GruLevelSpec, StageSpec


class GateBiases(NamedTuple):
    """The context's contribution to each gate, computed once before the iterations."""

    update_and_reset: Tensor
    candidate: Tensor


def _deep_head(context_width: int, width: int, spec: DeepStartSpec) -> nn.Sequential:
    layers = LayerChain(context_width, spec.layers, spec.norm)
    return nn.Sequential(layers, conv(layers.width, width, 3))


class ConvGru(nn.Module):
    def __init__(self, spec: GruLevelSpec, context_width: int, input_width: int) -> None:
        super().__init__()
        self.width = width = spec.width
        self.first_state: nn.Module
        self.bias_features: nn.Module
        if isinstance(spec.start, DeepStartSpec):
            self.first_state = _deep_head(context_width, width, spec.start)
            self.bias_features = _deep_head(context_width, width, spec.start).append(nn.ReLU())
            self.biases = nn.ModuleList(conv(width, width, 3) for _ in range(3))
        else:
            self.first_state = conv(context_width, width)
            self.bias_features = nn.Identity()
            self.biases = nn.ModuleList(conv(context_width, width) for _ in range(3))
        self.update = conv(width + input_width, width, spec.gate_kernel)
        self.reset = conv(width + input_width, width, spec.gate_kernel)
        self.candidate = conv(width + input_width, width, spec.candidate_kernel)

    def start(self, context: Tensor) -> tuple[Tensor, GateBiases]:
        features = self.bias_features(context)
        update, reset, candidate = self.biases
        biases = GateBiases(fused_convs(features, update, reset), candidate(features))
        return torch.tanh(self.first_state(context)), biases

    def forward(self, hidden: Tensor, biases: GateBiases, inputs: list[Tensor]) -> Tensor:
        gates = fused_convs(torch.cat([hidden, *inputs], 1), self.update, self.reset)
        update, reset = (gates + biases.update_and_reset).sigmoid().split(self.width, 1)
        candidate = self.candidate(torch.cat([reset * hidden, *inputs], 1)) + biases.candidate
        updated: Tensor = hidden + update * (torch.tanh(candidate) - hidden)
        return updated


class GruStack(nn.Module):
    def __init__(self, spec: StageSpec, context_widths: list[int]) -> None:
        super().__init__()
        widths = [level.width for level in spec.levels]
        finer, coarser = [spec.update.width, *widths[:-1]], [*widths[1:], 0]
        self.cells = [
            ConvGru(level, context_widths[index], finer[index] + coarser[index])
            for index, level in enumerate(spec.levels)
        ]
        self.levels = nn.ModuleList(self.cells)
        self.enlarge = spec.enlarge
        # Slow-fast first sweeps the coarsest level alone, then the two coarsest, and so on.
        coarsest = len(widths) - 1
        ends = range(coarsest, -1, -1) if spec.schedule == "slow-fast" else [0]
        self.order = [level for end in ends for level in range(coarsest, end - 1, -1)]

    def start(self, contexts: list[Tensor]) -> tuple[list[Tensor], list[GateBiases]]:
        started = [cell.start(each) for cell, each in zip(self.cells, contexts, strict=True)]
        return [hidden for hidden, _ in started], [biases for _, biases in started]

    def _upsample(self, hidden: Tensor) -> Tensor:
        if self.enlarge == "nearest":
            return F.interpolate(hidden, scale_factor=2.0)
        return F.interpolate(hidden, scale_factor=2.0, mode="bilinear", align_corners=True)

    def forward(
        self, hidden: list[Tensor], biases: list[GateBiases], motion: Tensor
    ) -> list[Tensor]:
        hidden = list(hidden)
        for level in self.order:
            inputs = [F.avg_pool2d(hidden[level - 1], 3, 2, 1) if level else motion]
            inputs += [self._upsample(coarser) for coarser in hidden[level + 1 : level + 2]]
            hidden[level] = self.cells[level](hidden[level], biases[level], inputs)
        return hidden
