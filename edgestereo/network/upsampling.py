"""Convex upsampling: each fine pixel is a learned average of the coarse cells around it."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.constants import UPSAMPLER_OWN_WEIGHT, UPSAMPLER_STEP_REACH_PX, ring
from edgestereo.network.layers import conv
from edgestereo.network.sampling import shifted_copies
from edgestereo.network.spec import GatedUpsamplerSpec, SoftmaxUpsamplerSpec

_THREE_BY_THREE = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]


class SoftmaxUpsampler(nn.Module):
    def __init__(self, spec: SoftmaxUpsamplerSpec, hidden_width: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.mask = nn.Sequential(
            conv(hidden_width, spec.width, 3), nn.ReLU(), conv(spec.width, 9 * factor**2)
        )

    def forward(self, disparity_px: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        batch, _, height, width = hidden.shape
        logits = self.mask(hidden).float().reshape(batch, 9, self.factor**2, height, width)
        around_px = shifted_copies(disparity_px, _THREE_BY_THREE, border="constant")
        fine_px = ((logits * 0.25).softmax(1) * around_px[:, :, None]).sum(1)
        return F.pixel_shuffle(fine_px, self.factor)


class GatedUpsampler(nn.Module):
    """Neighbours get sigmoid weights, and the cell itself a small, fixed one.

    That does the job of a soft-max, cannot overflow FP16, and fuses into the convolution.
    """

    def __init__(
        self, spec: GatedUpsamplerSpec, hidden_width: int, context_width: int, factor: int
    ) -> None:
        super().__init__()
        self.factor = factor
        self.offsets = ring(1, spec.neighbours)
        self.from_state = conv(hidden_width + context_width, spec.width, spec.kernel)
        self.from_steps = conv(spec.neighbours, spec.width)
        self.gates = conv(spec.width, spec.neighbours * factor**2)
        with torch.no_grad():
            self.gates.get_parameter("bias").copy_(self._bilinear_logits())

    def _bilinear_logits(self) -> Tensor:
        """Biases with which an untrained upsampler roughly interpolates."""
        place = (torch.arange(self.factor) + 0.5) / self.factor - 0.5
        ratio = {step: (step * place).clamp(min=0.03) / (1 - place.abs()) for step in (-1, 1)}
        ratio[0] = torch.ones(self.factor)
        ratios = torch.stack([ratio[dy][:, None] * ratio[dx] for dy, dx in self.offsets])
        return (ratios.flatten() * UPSAMPLER_OWN_WEIGHT).log()

    def forward(self, disparity_px: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        steps_px = shifted_copies(disparity_px, self.offsets) - disparity_px
        steps = (steps_px.detach() * (1 / UPSAMPLER_STEP_REACH_PX)).clamp(-1, 1)
        features = self.from_state(torch.cat([hidden, context], 1)) + self.from_steps(steps)
        weights = self.gates(torch.relu(features)).float().sigmoid()
        return F.pixel_shuffle(disparity_px + self._mean_step_px(weights, steps_px), self.factor)

    def _mean_step_px(self, weights: Tensor, steps_px: Tensor) -> Tensor:
        count, places = len(self.offsets), self.factor**2
        if places < count:
            batch, _, height, width = weights.shape
            weights = weights.reshape(batch, count, places, height, width)
            return (weights * steps_px[:, :, None]).sum(1) / (weights.sum(1) + UPSAMPLER_OWN_WEIGHT)
        # On maps this large, a reduction forces a change of layout that costs more than the sums.
        each, steps = weights.split([places] * count, 1), steps_px.split([1] * count, 1)
        total: Tensor = reduce(torch.add, each) + UPSAMPLER_OWN_WEIGHT
        return torch.div(reduce(torch.add, map(torch.mul, each, steps)), total)
