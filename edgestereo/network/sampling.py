"""Reading volumes and neighbours with Gather and Slice, which every runtime gets right."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from edgestereo.network.constants import Offset


def per_channel(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)


def read_levels(volume: Tensor, position: Tensor) -> Tensor:
    """Interpolate (B, D, H, W) along D at (B, K, H, W) positions that lie in [0, D - 1)."""
    below = position.floor()
    # A step that overflows in training must end in NaN, not in a read out of bounds.
    exporting = torch.onnx.is_in_onnx_export()
    index = (below if exporting else below.detach().nan_to_num()).int()
    low, high = volume.gather(1, index), volume.gather(1, index + 1)
    return low + (position - below) * (high - low)


def shifted_copies(values: Tensor, offsets: Sequence[Offset], border: str = "replicate") -> Tensor:
    """(B, 1, H, W) -> (B, K, H, W): each cell's neighbour at each offset."""
    reach = max(max(abs(dy), abs(dx)) for dy, dx in offsets)
    padded = F.pad(values, (reach,) * 4, mode=border)
    return torch.cat(
        [
            padded[:, :, reach + dy : dy - reach or None, reach + dx : dx - reach or None]
            for dy, dx in offsets
        ],
        1,
    )
