"""New crops and camera effects for a batch that is on the device already.

Samples have had the host's effects, so these are mild. None moves one view against the other along
a row, so the truth stays exact.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edgestereo.training.ranks import Ranks

# The host's samples are this much wider and higher than the crop: a cell of the coarse volume.
SLACK_PX = 8
_FLIP_CHANCE, _BLUR_CHANCE, _ROW_OFFSET_CHANCE, _NOISE_CHANCE = 0.2, 0.3, 0.3, 0.5
_GREY_CHANCE = 0.08
_MAX_BLUR_TAP, _MAX_ROW_OFFSET_PX, _MAX_NOISE_LEVELS = 0.15, 0.3, 2.5
# The largest logarithms of factors: for a pair, and for each view alone.
_LOG_GAINS, _LOG_TINTS, _LOG_GAMMAS = (0.25, 0.05), (0.1, 0.02), (0.2, 0.03)


class _Dice:
    """Every rank draws for the whole batch and keeps its share, so their count does not matter."""

    def __init__(self, seed: int, step: int, ranks: Ranks, samples: int) -> None:
        self._ranks, self._samples = ranks, samples
        self._generator = torch.Generator(ranks.device)
        self._generator.manual_seed(int(np.random.default_rng([seed, step, 5]).integers(2**63)))

    def uniform(self, *shape: int) -> Tensor:
        """(B, *shape) in [0, 1)."""
        ranks = self._ranks
        whole = ranks.count, self._samples, *shape
        return torch.rand(whole, generator=self._generator, device=ranks.device)[ranks.rank]

    def strength(self, chance: float) -> Tensor:
        """(B, 1, 1, 1, 1): in (0, 1] with this chance, and else 0."""
        return (1 - self.uniform(1, 1, 1, 1) / chance).clamp(min=0)

    def factor(self, limits: tuple[float, float], channels: int = 1) -> Tensor:
        """(B, 2, 1, 1, channels)"""
        shared, own = (2 * self.uniform(views, 1, 1, channels) - 1 for views in (1, 2))
        return (limits[0] * shared + limits[1] * own).exp()

    def grain(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._ranks.device)


def varied(seed: int, batch: Sequence[Tensor], step: int, ranks: Ranks) -> list[Tensor]:
    """A stereo task's batch, with sides that are `SLACK_PX` shorter."""
    left, right, gt_disparity_px, no_distance = batch
    dice = _Dice(seed, step, ranks, len(left))
    rows, columns = (_window(dice, side_px) for side_px in left.shape[1:3])
    # Only its place at the top tells blank sky from a blank floor.
    flipped = (dice.uniform(1) < _FLIP_CHANCE) & ~no_distance.flatten(1).any(1, keepdim=True)
    rows, columns = torch.where(flipped, rows.flip(1), rows)[:, :, None], columns[:, None]
    samples = torch.arange(len(left), device=left.device)[:, None, None]
    views = torch.stack([each[samples, rows, columns] for each in (left, right)], 1)
    inner = samples, rows[:, 1:-1], columns[..., 1:-1]
    maps = [each[:, 0][inner][:, None] for each in (gt_disparity_px, no_distance)]
    return [*_photographed(dice, views).unbind(1), *maps]


def _window(dice: _Dice, side_px: int) -> Tensor:
    """(B, N): a crop's places along one side, and one more at each end for the blur."""
    first = (dice.uniform(1) * (SLACK_PX + 1)).long()
    places = torch.arange(-1, side_px - SLACK_PX + 1, device=first.device)
    return (first + places).clamp(0, side_px - 1)


def _photographed(dice: _Dice, views: Tensor) -> Tensor:
    """(B, 2, H + 2, W + 2, 3) uint8 -> (B, 2, H, W, 3) uint8. Grey pairs stay grey."""
    grey = (views == views[..., :1]).flatten(1).all(1) | (dice.uniform() < _GREY_CHANCE)
    tap = _MAX_BLUR_TAP * dice.strength(_BLUR_CHANCE) * dice.uniform(2, 1, 1, 1)
    offset_px = _MAX_ROW_OFFSET_PX * dice.strength(_ROW_OFFSET_CHANCE)
    offset_px = offset_px * (dice.uniform(1, 1, 1, 1) - 0.5).sign()
    offset_px = torch.cat([torch.zeros_like(offset_px), offset_px], 1)
    colours = _filtered(views / 255, 3, tap, tap)
    colours = _filtered(colours, 2, tap + offset_px.relu(), tap + (-offset_px).relu())
    gains = dice.factor(_LOG_GAINS) * dice.factor(_LOG_TINTS, 3)
    levels = 255 * (colours * gains).clamp(0, 1) ** dice.factor(_LOG_GAMMAS)
    noise = _MAX_NOISE_LEVELS * dice.strength(_NOISE_CHANCE)
    levels = levels.addcmul(noise, dice.grain(levels.shape[1:]))
    levels = torch.where(grey.view(-1, 1, 1, 1, 1), levels.mean(4, keepdim=True), levels)
    return levels.round().clamp(0, 255).byte()


def _filtered(colours: Tensor, axis: int, before: Tensor, after: Tensor) -> Tensor:
    """Three taps that sum to 1. The axis loses a pixel at each end."""
    first, middle, last = (colours.narrow(axis, at, colours.shape[axis] - 2) for at in range(3))
    return (middle * (1 - before - after)).addcmul(first, before).addcmul(last, after)
