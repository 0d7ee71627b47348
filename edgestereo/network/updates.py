"""Update blocks: each encodes a GRU iteration's input, and decodes its state into disparity."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network import constants
from edgestereo.network.cost_volume import CostLookup
from edgestereo.network.layers import conv
from edgestereo.network.sampling import Neighbours
from edgestereo.network.spec import PropagationUpdateSpec, ResidualUpdateSpec

# The GRU's motion features, and a function from its new hidden state to the next disparity.
UpdateStep = tuple[Tensor, Callable[[Tensor], Tensor]]


def _relu_convs(*convolutions: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(*(layer for each in convolutions for layer in (each, nn.ReLU())))


class ResidualUpdate(nn.Module):
    def __init__(
        self, spec: ResidualUpdateSpec, lookup_width: int, hidden_width: int, stride: int
    ) -> None:
        super().__init__()
        half = spec.width // 2
        self.stride = stride
        self.scores = _relu_convs(conv(lookup_width, half), conv(half, half, 3))
        self.flow = _relu_convs(conv(2, half, 7), conv(half, half, 3))
        self.joint = _relu_convs(conv(2 * half, spec.width - 2, 3))
        self.head = _relu_convs(conv(hidden_width, spec.head_width, 3))
        self.head.append(conv(spec.head_width, 1, 3))

    def forward(self, disparity_px: Tensor, volume: CostLookup) -> UpdateStep:
        # RAFT-Stereo's weights expect optical flow in cells, with a vertical part of zero.
        flow = torch.cat([disparity_px / -self.stride, torch.zeros_like(disparity_px)], 1)
        both = torch.cat([self.scores(volume.look_up(disparity_px)), self.flow(flow)], 1)
        motion = torch.cat([self.joint(both), flow], 1)
        return motion, lambda hidden: disparity_px - self.head(hidden).float() * self.stride


class PropagationUpdate(nn.Module):
    """Let a cell adopt a neighbour's disparity, which crosses a depth edge in one iteration."""

    _STAY_BIAS = 3.5

    advantage: Tensor

    def __init__(
        self, spec: PropagationUpdateSpec, lookup_width: int, hidden_width: int, stride: int
    ) -> None:
        super().__init__()
        offsets = [offset for distance in spec.distances for offset in constants.ring(distance)]
        # The cell itself is the first candidate.
        self.candidates = Neighbours([(0, 0), *offsets])
        self.lookup_width, self.stride, self.count = lookup_width, stride, (count := len(offsets))
        # Checkpoints hold weights for copies of the centre score, up to a multiple of four inputs.
        self.motion = _relu_convs(conv(-((lookup_width + 2 * count) // -4) * 4, spec.width))
        self.head = conv(hidden_width, count + 1, spec.head_kernel)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.get_parameter("bias").fill_(-self._STAY_BIAS)[0] = 0
        # Each candidate's score minus the cell's own, as the weights of a 1x1 convolution.
        advantage = F.pad(torch.eye(count + 1), (lookup_width, 0))
        advantage = (advantage - advantage[0])[..., None, None] * constants.PICK_SCORE_SCALE
        self.register_buffer("advantage", advantage, persistent=False)

    def _motion_weight(self, full_step_px: float) -> Tensor:
        """Lay out the stored weights for the look-up, the candidates' scores and their offsets."""
        stored = self.motion.get_parameter("0.weight")
        window, scores, steps = (self.lookup_width + n * self.count for n in range(3))
        own_score = stored[:, steps:].sum(1, keepdim=True)
        parts = stored[:, :window], own_score, stored[:, window:scores], own_score * 0
        return torch.cat([*parts, stored[:, scores:steps] / full_step_px], 1)

    def _head_parameter(self, name: str) -> Tensor:
        """Lay out a parameter for the residual, the cell's own logit of 0, and its neighbours'."""
        stored = self.head.get_parameter(name)
        return torch.cat([stored[:1] * (self.stride / 2), stored[:1] * 0, stored[1:]])

    def forward(self, disparity_px: Tensor, volume: CostLookup) -> UpdateStep:
        # Scale factors go into the weights, where export folds them, so they add no graph node.
        candidates_px = self.candidates(disparity_px)
        full_step_px = constants.UPDATE_STEP_REACH_CELLS * self.stride
        scores = volume.look_up(disparity_px, candidates_px)
        steps_px = (candidates_px - disparity_px).clamp(-full_step_px, full_step_px)
        weight, bias = self._motion_weight(full_step_px), self.motion.get_parameter("0.bias")
        motion = F.conv2d(torch.cat([scores, steps_px], 1), weight, bias).relu()

        def advance(hidden: Tensor) -> Tensor:
            parameters = self._head_parameter("weight"), self._head_parameter("bias")
            head = F.conv2d(hidden, *parameters, padding=self.head.padding).float()
            residual_px, logits = head.split([1, self.count + 1], 1)
            logits = (logits + F.conv2d(scores, self.advantage)).clamp(max=constants.PICK_MAX_LOGIT)
            picked_px = (logits.softmax(1) * candidates_px).sum(1, keepdim=True)
            return torch.add(picked_px, residual_px)

        return motion, advance
