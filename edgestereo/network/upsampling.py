"""Convex upsampling: each fine pixel is a learned average of the coarse cells around it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.constants import UPSAMPLER_OWN_WEIGHT, UPSAMPLER_STEP_REACH_PX, ring
from edgestereo.network.layers import conv, replaceable
from edgestereo.network.sampling import Neighbours
from edgestereo.network.spec import GatedUpsamplerSpec, SoftmaxUpsamplerSpec

_THREE_BY_THREE = [(y, x) for y in range(3) for x in range(3)]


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
        padded_px = F.pad(disparity_px, (1, 1, 1, 1))
        around_px = torch.cat(
            [padded_px[..., y : y - 2 or None, x : x - 2 or None] for y, x in _THREE_BY_THREE], 1
        )
        fine_px = ((logits * 0.25).softmax(1) * around_px[:, :, None]).sum(1)
        return F.pixel_shuffle(fine_px, self.factor)


@replaceable
def gated_mean(logits: Tensor, steps_px: Tensor) -> Tensor:
    """Average (B, K, H, W) disparity offsets for F fine pixels, gated by (B, K * F, H, W)."""
    batch, _, height, width = logits.shape
    weights = logits.sigmoid().reshape(batch, int(steps_px.shape[1]), -1, height, width)
    total = weights.sum(1) + UPSAMPLER_OWN_WEIGHT
    return (weights * steps_px[:, :, None]).sum(1) / total


class GatedUpsampler(nn.Module):
    """Upsample with sigmoid weights for the neighbours, and a small, fixed one for the cell.

    Unlike a soft-max, this cannot overflow FP16, and it fuses into the convolution.
    """

    def __init__(
        self, spec: GatedUpsamplerSpec, hidden_width: int, context_width: int, factor: int
    ) -> None:
        super().__init__()
        self.factor = factor
        self.offsets = ring(1, spec.neighbours)
        self.neighbours = Neighbours(self.offsets)
        self.from_state = conv(hidden_width + context_width, spec.width, spec.kernel)
        self.from_steps = conv(spec.neighbours, spec.width)
        self.gates = conv(spec.width, spec.neighbours * factor**2)
        with torch.no_grad():
            self.gates.get_parameter("bias").copy_(self._bilinear_logits())

    def _bilinear_logits(self) -> Tensor:
        """Return gate biases with which the untrained upsampler is roughly bilinear."""
        place = (torch.arange(self.factor) + 0.5) / self.factor - 0.5
        ratio = {step: (step * place).clamp(min=0.03) / (1 - place.abs()) for step in (-1, 1)}
        ratio[0] = torch.ones(self.factor)
        ratios = torch.stack([ratio[dy][:, None] * ratio[dx] for dy, dx in self.offsets])
        return (ratios.flatten() * UPSAMPLER_OWN_WEIGHT).log()

    def _features(self, hidden: Tensor, context: Tensor, steps_px: Tensor) -> Tensor:
        steps_px = steps_px.detach().clamp(-UPSAMPLER_STEP_REACH_PX, UPSAMPLER_STEP_REACH_PX)
        steps_weight = self.from_steps.weight / UPSAMPLER_STEP_REACH_PX
        from_state = self.from_state(torch.cat([hidden, context], 1))
        return torch.relu(from_state + F.conv2d(steps_px, steps_weight, self.from_steps.bias))

    def forward(self, disparity_px: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        steps_px = self.neighbours(disparity_px) - disparity_px
        logits = self.gates(self._features(hidden, context, steps_px)).float()
        return F.pixel_shuffle(disparity_px + gated_mean(logits, steps_px), self.factor)
