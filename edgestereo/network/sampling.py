"""Interpolation and neighbour look-ups built on Gather, which every runtime supports."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgestereo.network.constants import Offset
from edgestereo.network.layers import replaceable


def per_channel(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)


@replaceable
def sample_linear(volume: Tensor, position: Tensor, axis: int = 1) -> Tensor:
    """Interpolate (B, C, H, W) along an axis of length N, at positions in [0, N - 1)."""
    below = position.floor()
    # A step that overflows in training must end in NaN, not in a read out of bounds.
    exporting = torch.onnx.is_in_onnx_export()
    index = (below if exporting else below.detach().nan_to_num()).int()
    low, high = volume.gather(axis, index), volume.gather(axis, index + 1)
    return low + (position - below) * (high - low)


def clamped_range(count: int, shifts: Tensor) -> Tensor:
    """Return `arange(count)` plus each shift, clamped to 0..count - 1."""
    places = torch.arange(count, device=shifts.device).float()
    return (places + shifts).clamp(min=0).minimum(places[-1:])


class Neighbours(nn.Module):
    """Gather each cell's K neighbours, (B, 1, H, W) -> (B, K, H, W), replicating the border.

    One Gather is one kernel launch on a GPU, where slicing would need one for each offset.
    """

    offsets: Tensor

    def __init__(self, offsets: Sequence[Offset]) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.tensor(offsets).float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        height, width = values.shape[2:]
        rows = clamped_range(height, self.offsets[:, :1]).int()
        columns = clamped_range(width, self.offsets[:, 1:]).int()
        return values.flatten(1)[:, (rows[:, :, None] * width + columns[:, None]).int()]
