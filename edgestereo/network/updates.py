"""Update rules: what an iteration shows the GRU, and how it turns the new state into disparity."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from edgestereo.network.constants import (
    PICK_MAX_LOGIT,
    PICK_SCORE_SCALE,
    UPDATE_STEP_REACH_CELLS,
    ring,
)
from edgestereo.network.layers import conv
from edgestereo.network.sampling import shifted_copies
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

    def __init__(
        self, spec: PropagationUpdateSpec, window: Window, hidden_width: int, stride: int
    ) -> None:
        super().__init__()
        self.offsets = [offset for distance in spec.distances for offset in ring(distance)]
        self.window, self.stride = window, stride
        count = len(self.offsets)
        # ONNX Runtime's fast convolutions need a multiple of four channels: the last is a spare.
        self.spare_channels = -(window.width + 2 * count) % 4
        self.motion = _relu_convs(conv(window.width + 2 * count + self.spare_channels, spec.width))
        self.head = conv(hidden_width, count + 1, spec.head_kernel)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.head.get_parameter("bias").fill_(-self._STAY_BIAS)[0] = 0

    def forward(self, disparity_px: Tensor, volume: Volume) -> Observation:
        neighbours_px = shifted_copies(disparity_px, self.offsets)
        steps_px = neighbours_px - disparity_px
        scores = volume.look_up(disparity_px, neighbours_px)
        centre = scores[:, self.window.centre : self.window.centre + 1]
        steps = (steps_px * (1 / (UPDATE_STEP_REACH_CELLS * self.stride))).clamp(-1, 1)
        motion = self.motion(torch.cat([scores, steps, *[centre] * self.spare_channels], 1))
        advantage = (scores[:, self.window.width :] - centre) * PICK_SCORE_SCALE

        def advance(hidden: Tensor) -> Tensor:
            residual, logits = self.head(hidden).float().split([1, len(self.offsets)], 1)
            # A soft-max in which staying has logit 0; the operator is slow on a channel axis.
            weights = (logits + advantage).clamp(max=PICK_MAX_LOGIT).exp()
            step_px = (weights * steps_px).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1)
            advanced: Tensor = disparity_px + step_px + residual * (self.stride / 2)
            return advanced

        return motion, advance
