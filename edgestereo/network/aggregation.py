"""Cost aggregation and an occlusion cue for a (B, D, H, W) band cost volume."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.layers import conv, fused_convs


class LineAttention(nn.Module):
    """Average costs along a row or column, favouring near cells with similar context."""

    def __init__(self, context_width: int, width: int) -> None:
        super().__init__()
        self.query = conv(context_width, width)
        self.key = conv(context_width, width)
        self.log_penalty_per_cell = nn.Parameter(torch.tensor(math.log(0.15)))

    def forward(self, lines: Tensor, query: Tensor, key: Tensor) -> Tensor:
        """Attend over (B, line, cell, C) inputs. The caller applies `self.query` and `self.key`."""
        cell = torch.arange(lines.shape[2], device=lines.device).float()
        penalty = (cell[:, None] - cell).abs() * self.log_penalty_per_cell.exp()
        attended: Tensor = (query @ key.transpose(2, 3) - penalty).softmax(-1) @ lines
        return attended


class Aggregator(nn.Module):
    """Blend the raw volume, its 3x3 mean, row attention, and row then column attention."""

    def __init__(self, context_width: int, attention_width: int) -> None:
        super().__init__()
        self.rows = LineAttention(context_width, attention_width)
        self.columns = LineAttention(context_width, attention_width)
        self.shares = conv(context_width, 4)

    def forward(self, raw: Tensor, context: Tensor) -> Tensor:
        layers = self.rows.query, self.rows.key, self.columns.query, self.columns.key, self.shares
        *maps, logits = fused_convs(context, *layers).split([x.out_channels for x in layers], 1)
        by_row = self.rows(*(each.permute(0, 2, 3, 1) for each in (raw, *maps[:2])))
        by_column = self.columns(
            by_row.transpose(1, 2), *(each.permute(0, 3, 2, 1) for each in maps[2:])
        )
        shares = logits.float().softmax(1).split(1, 1)
        # Blend before moving the level axis back, so that both share one slow transpose.
        attended = shares[2].squeeze(1)[..., None] * by_row
        attended = attended + shares[3].squeeze(1)[..., None] * by_column.transpose(1, 2)
        smoothed = F.avg_pool2d(raw, 3, 1, 1, count_include_pad=False)
        mixed: Tensor = shares[0] * raw + shares[1] * smoothed + attended.permute(0, 3, 1, 2)
        return mixed


def occlusion_cue(band: Tensor, level_count: int) -> Tensor:
    """Return each score minus the best score of any left cell that matches the same right cell.

    A cell is two levels wide, so column x at levels 2j and 2j + 1 matches right cell x + j.
    Shifting the j-th pair of levels right by j aligns the competing scores. The shift is a
    reshape to shorter rows, which is several times cheaper than a gather or a transpose.
    """
    batch, _, height, _ = band.shape
    pairs = level_count // 2
    # The padding is below every cosine, so cells outside the frame never win.
    padded = F.pad(band, (0, pairs), value=-2.0)
    skewed = padded.flatten(1)[:, :-pairs].reshape(batch, pairs, -1)
    cue = F.pad((skewed - skewed.amax(1, keepdim=True)).flatten(1), (0, pairs))
    return cue.reshape(batch, level_count, height, -1)[..., :-pairs]
