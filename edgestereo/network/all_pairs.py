"""RAFT-Stereo's cost volume: a pyramid of correlations between all cells of a row."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.cost_volume import CostVolumes
from edgestereo.network.encoders import Pyramid
from edgestereo.network.sampling import per_channel, sample_linear
from edgestereo.network.spec import AllPairsSpec, FeatureSpec


@dataclass(frozen=True)
class PyramidLookup:
    """Levels are (B, right column, H, left column), with one zero column before and two after."""

    levels: list[Tensor]
    columns: Tensor
    offsets: Tensor
    stride: int

    def look_up(self, disparity_px: Tensor, candidates_px: Tensor | None = None) -> Tensor:
        column = self.columns - disparity_px / self.stride
        scores = [
            self._read(volume, column / 2**level + self.offsets)
            for level, volume in enumerate(self.levels)
        ]
        if candidates_px is not None:
            scores.append(self._read(self.levels[0], self.columns - candidates_px / self.stride))
        return torch.cat(scores, 1)

    @staticmethod
    def _read(volume: Tensor, column: Tensor) -> Tensor:
        return sample_linear(volume, (column + 1).clamp(min=0).clamp(max=volume.shape[1] - 2))


class AllPairsCostVolume(nn.Module):
    offsets: Tensor

    def __init__(self, spec: AllPairsSpec, features: FeatureSpec) -> None:
        super().__init__()
        self.level_count, self.stride = spec.levels, features.stride
        self.scale = features.width**-0.5
        self.lookup_widths: dict[int, int] = {self.stride: spec.levels * (2 * spec.radius + 1)}
        offsets = per_channel(range(-spec.radius, spec.radius + 1))
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, features: Tensor, context: Pyramid) -> CostVolumes:
        left, right = features.float().chunk(2)
        rows = (left * self.scale).permute(0, 2, 1, 3)
        levels = []
        with torch.autocast(features.device.type, enabled=False):
            for level in range(self.level_count):
                # Averaging features equals averaging their scores, and moves far less memory.
                right = F.avg_pool2d(right, (1, 2)) if level else right
                levels.append((F.pad(right, (1, 2)).permute(0, 2, 3, 1) @ rows).transpose(1, 2))
        columns = torch.arange(left.shape[3], device=left.device).float()
        volume = PyramidLookup(levels, columns, self.offsets, self.stride)
        return CostVolumes(torch.zeros_like(left[:, :1]), {self.stride: volume})
