"""Update rules: what an iteration shows the GRU, and how it turns the new state into disparity."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.constants import (
    PICK_MAX_LOGIT,
    PICK_SCORE_SCALE,
    UPDATE_STEP_REACH_CELLS,
    ring,
)
from edgestereo.network.layers import conv
from edgestereo.network.sampling import Neighbours
from edgestereo.network.spec import PropagationUpdateSpec, ResidualUpdateSpec
from edgestereo.network.volume import Volume, Window

# Motion features for the GRU, and the function from its new state to the next disparity.
Observation = tuple[Tensor, Callable[[Tensor], Tensor]]


def _relu_convs(*convolutions: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(*(layer for each in convolutions for layer in (each, nn.ReLU())))


class ResidualUpdate(nn.Module):
    def __init__(
        self, spec: ResidualUpdateSpec, window: Window, hidden_width: int, stride: int
    ) -> None:
        super().__init__()
        half = spec.width // 2
        self.stride = stride
        self.scores = _relu_convs(conv(window.width, half), conv(half, half, 3))
        self.flow = _relu_convs(conv(2, half, 7), conv(half, half, 3))
        self.joint = _relu_convs(conv(2 * half, spec.width - 2, 3))
        self.head = _relu_convs(conv(hidden_width, spec.head_width, 3))
        self.head.append(conv(spec.head_width, 1, 3))

    def forward(self, disparity_px: Tensor, volume: Volume) -> Observation:
        # RAFT-Stereo's weights expect optical flow in cells, with a vertical part of zero.
        flow = torch.cat([disparity_px / -self.stride, torch.zeros_like(disparity_px)], 1)
        both = torch.cat([self.scores(volume.look_up(disparity_px)), self.flow(flow)], 1)
        motion = torch.cat([self.joint(both), flow], 1)
        return motion, lambda hidden: disparity_px - self.head(hidden).float() * self.stride


class PropagationUpdate(nn.Module):
    """One step can carry a good value across an edge, which takes a residual many steps."""

    _STAY_BIAS = 3.5

    advantage: Tensor

    def __init__(
        self, spec: PropagationUpdateSpec, window: Window, hidden_width: int, stride: int
    ) -> None:
        super().__init__()
        offsets = [offset for distance in spec.distances for offset in ring(distance)]
        # The cell itself is the first candidate.
        self.candidates = Neighbours([(0, 0), *offsets])
        self.window, self.stride, self.count = window, stride, (count := len(offsets))
        # Checkpoints hold weights for copies of the centre score, up to a multiple of four inputs.
        self.motion = _relu_convs(conv(-((window.width + 2 * count) // -4) * 4, spec.width))
        self.head = conv(hidden_width, count + 1, spec.head_kernel)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.get_parameter("bias").fill_(-self._STAY_BIAS)[0] = 0
        # Each candidate's score less the cell's own, as the weights of a 1x1 convolution.
        advantage = F.pad(torch.eye(count + 1), (window.width, 0))
        advantage = (advantage - advantage[0])[..., None, None] * PICK_SCORE_SCALE
        self.register_buffer("advantage", advantage, persistent=False)

    def _motion_weight(self, full_step_px: float) -> Tensor:
        """For the window, the candidates' scores, and the steps to them in pixels."""
        stored = self.motion.get_parameter("0.weight")
        window, scores, steps = (self.window.width + n * self.count for n in range(3))
        own_score = stored[:, steps:].sum(1, keepdim=True)
        parts = stored[:, :window], own_score, stored[:, window:scores], own_score * 0
        return torch.cat([*parts, stored[:, scores:steps] / full_step_px], 1)

    def _head_parameter(self, name: str) -> Tensor:
        """For the residual in pixels, a logit of 0 for staying, and the neighbours' logits."""
        stored = self.head.get_parameter(name)
        return torch.cat([stored[:1] * (self.stride / 2), stored[:1] * 0, stored[1:]])

    def forward(self, disparity_px: Tensor, volume: Volume) -> Observation:
        # Scales and constants go into the weights, which export folds, and cost no node.
        candidates_px, full_step_px = (
            self.candidates(disparity_px),
            UPDATE_STEP_REACH_CELLS * self.stride,
        )
        scores = volume.look_up(disparity_px, candidates_px)
        steps_px = (candidates_px - disparity_px).clamp(-full_step_px, full_step_px)
        weight, bias = self._motion_weight(full_step_px), self.motion.get_parameter("0.bias")
        motion = F.conv2d(torch.cat([scores, steps_px], 1), weight, bias).relu()

        def advance(hidden: Tensor) -> Tensor:
            parameters = self._head_parameter("weight"), self._head_parameter("bias")
            head = F.conv2d(hidden, *parameters, padding=self.head.padding).float()
            residual_px, logits = head.split([1, self.count + 1], 1)
            logits = (logits + F.conv2d(scores, self.advantage)).clamp(max=PICK_MAX_LOGIT)
            picked_px = (logits.softmax(1) * candidates_px).sum(1, keepdim=True)
            return torch.add(picked_px, residual_px)

        return motion, advance
