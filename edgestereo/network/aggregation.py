"""Carrying matches into blank regions, and noticing occlusion, on a (B, D, H, W) band."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.layers import conv


class LineAttention(nn.Module):
    """Averages scores along a line among cells whose context is alike, preferring near ones."""

    def __init__(self, context_width: int, width: int) -> None:
        super().__init__()
        self.query = conv(context_width, width)
        self.key = conv(context_width, width)
        self.log_penalty_per_cell = nn.Parameter(torch.tensor(math.log(0.15)))

    def forward(self, lines: Tensor, context: Tensor, order: tuple[int, ...]) -> Tensor:
        """`lines` is (B, line, cell, D); `order` takes (B, C, H, W) to the same layout."""
        query, key = self.query(context).permute(order), self.key(context).permute(order)
        cell = torch.arange(lines.shape[2], device=lines.device).float()
        penalty = (cell[:, None] - cell).abs() * self.log_penalty_per_cell.exp()
        attended: Tensor = (query @ key.transpose(2, 3) - penalty).softmax(-1) @ lines
        return attended


class Aggregator(nn.Module):
    """Mixes the raw band, its 3x3 average, row attention, and column attention over that."""

    def __init__(self, context_width: int, attention_width: int) -> None:
        super().__init__()
        self.rows = LineAttention(context_width, attention_width)
        self.columns = LineAttention(context_width, attention_width)
        self.shares = conv(context_width, 4)

    def forward(self, raw: Tensor, context: Tensor) -> Tensor:
        by_row = self.rows(raw.permute(0, 2, 3, 1), context, (0, 2, 3, 1))
        by_column = self.columns(by_row.transpose(1, 2), context, (0, 3, 2, 1))
        shares = self.shares(context).float().softmax(1).split(1, 1)
        mixed: Tensor = (
            shares[0] * raw
            + shares[1] * F.avg_pool2d(raw, 3, 1, 1, count_include_pad=False)
            + shares[2] * by_row.permute(0, 3, 1, 2)
            + shares[3] * by_column.permute(0, 3, 2, 1)
        )
        return mixed


def occlusion_cue(band: Tensor, level_count: int) -> Tensor:
    """Each score minus the best score of any left cell that claims the same right position.

    Cells are two levels wide, so column x at level k claims position 2x + k.
    """
    batch, _, height, width = band.shape
    device = band.device
    # With rows innermost, each gathered element is a whole image column: one block copy.
    table = band.permute(1, 3, 0, 2).reshape(level_count * width, -1)
    # Claims from outside the frame read a last entry that is below every cosine.
    padded = F.pad(table, (0, 0, 0, 1), value=-2.0)
    position = torch.arange(2 * width + level_count - 2, device=device)[:, None]
    pair = torch.arange(level_count // 2, device=device)
    column, level = position // 2 - pair, position % 2 + 2 * pair
    inside = (column >= 0) & (column < width)
    claims = torch.where(inside, level * width + column, level_count * width)
    claimed = padded.index_select(0, claims.flatten()).view(-1, level_count // 2, batch * height)
    own = torch.arange(level_count, device=device)[:, None] + 2 * torch.arange(width, device=device)
    cue = table - claimed.amax(1).index_select(0, own.flatten())
    return cue.view(level_count, width, batch, height).permute(2, 0, 3, 1)
