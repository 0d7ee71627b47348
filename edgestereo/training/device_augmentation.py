"""Augmenting a batch that is already on the device, so that it can be used for several steps.

The effects are mild, because the samples have had camera effects on the host. None shifts one
view against the other horizontally, so the ground truth stays exact.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edgestereo.training.ranks import Ranks

# The host's samples are this much wider and higher than the crop: one coarse cost-volume cell.
CROP_MARGIN_PX = 8
_FLIP_CHANCE, _BLUR_CHANCE, _ROW_OFFSET_CHANCE, _NOISE_CHANCE = 0.2, 0.3, 0.3, 0.5
_GREY_CHANCE = 0.08
_MAX_BLUR_TAP, _MAX_ROW_OFFSET_PX, _MAX_NOISE_LEVELS = 0.15, 0.3, 2.5
# Limits on the logarithm of each factor: (shared by the pair, for each view).
_LOG_GAINS, _LOG_TINTS, _LOG_GAMMAS = (0.25, 0.05), (0.1, 0.02), (0.2, 0.03)


class _BatchRandom:
    """Random numbers for this rank's samples, which do not depend on the number of ranks."""

    def __init__(self, seed: int, step: int, ranks: Ranks, samples: int) -> None:
        self._ranks, self._samples = ranks, samples
        self._generator = torch.Generator(ranks.device)
        self._generator.manual_seed(int(np.random.default_rng([seed, step, 5]).integers(2**63)))

    def uniform(self, *shape: int) -> Tensor:
        """Return (B, *shape) values in [0, 1)."""
        ranks = self._ranks
        full_shape = ranks.world_size, self._samples, *shape
        return torch.rand(full_shape, generator=self._generator, device=ranks.device)[ranks.rank]

    def strength(self, chance: float) -> Tensor:
        """Return (B, 1, 1, 1, 1) values: in (0, 1] with probability `chance`, and else 0."""
        return (1 - self.uniform(1, 1, 1, 1) / chance).clamp(min=0)

    def factor(self, limits: tuple[float, float], channels: int = 1) -> Tensor:
        """Return (B, 2, 1, 1, channels) gains: one shared by the pair, times one for each view."""
        shared, own = (2 * self.uniform(views, 1, 1, channels) - 1 for views in (1, 2))
        return (limits[0] * shared + limits[1] * own).exp()

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._ranks.device)


def augment_batch(seed: int, batch: Sequence[Tensor], step: int, ranks: Ranks) -> list[Tensor]:
    """Return a random crop of a stereo batch, `CROP_MARGIN_PX` smaller, with camera effects."""
    left, right, gt_disparity_px, no_distance = batch
    random = _BatchRandom(seed, step, ranks, len(left))
    rows, columns = (_crop_indices(random, side_px) for side_px in left.shape[1:3])
    # Never flip sky: only its position at the top distinguishes it from a blank floor.
    flipped = (random.uniform(1) < _FLIP_CHANCE) & ~no_distance.flatten(1).any(1, keepdim=True)
    rows, columns = torch.where(flipped, rows.flip(1), rows)[:, :, None], columns[:, None]
    samples = torch.arange(len(left), device=left.device)[:, None, None]
    views = torch.stack([each[samples, rows, columns] for each in (left, right)], 1)
    inner = samples, rows[:, 1:-1], columns[..., 1:-1]
    maps = [each[:, 0][inner][:, None] for each in (gt_disparity_px, no_distance)]
    return [*_camera_effects(random, views).unbind(1), *maps]


def _crop_indices(random: _BatchRandom, side_px: int) -> Tensor:
    """Return (B, N) indices of a crop along one axis, with one more at each end for the blur."""
    first = (random.uniform(1) * (CROP_MARGIN_PX + 1)).long()
    indices = torch.arange(-1, side_px - CROP_MARGIN_PX + 1, device=first.device)
    return (first + indices).clamp(0, side_px - 1)


def _camera_effects(random: _BatchRandom, views: Tensor) -> Tensor:
    """Map (B, 2, H + 2, W + 2, 3) uint8 views to (B, 2, H, W, 3). Grey pairs stay grey."""
    grey = (views == views[..., :1]).flatten(1).all(1) | (random.uniform() < _GREY_CHANCE)
    tap = _MAX_BLUR_TAP * random.strength(_BLUR_CHANCE) * random.uniform(2, 1, 1, 1)
    offset_px = _MAX_ROW_OFFSET_PX * random.strength(_ROW_OFFSET_CHANCE)
    offset_px = offset_px * (random.uniform(1, 1, 1, 1) - 0.5).sign()
    offset_px = torch.cat([torch.zeros_like(offset_px), offset_px], 1)
    colours = _three_tap_filter(views / 255, 3, tap, tap)
    colours = _three_tap_filter(colours, 2, tap + offset_px.relu(), tap + (-offset_px).relu())
    gains = random.factor(_LOG_GAINS) * random.factor(_LOG_TINTS, 3)
    levels = 255 * (colours * gains).clamp(0, 1) ** random.factor(_LOG_GAMMAS)
    noise = _MAX_NOISE_LEVELS * random.strength(_NOISE_CHANCE)
    levels = levels.addcmul(noise, random.normal(levels.shape[1:]))
    levels = torch.where(grey.view(-1, 1, 1, 1, 1), levels.mean(4, keepdim=True), levels)
    return levels.round().clamp(0, 255).byte()


def _three_tap_filter(colours: Tensor, axis: int, before: Tensor, after: Tensor) -> Tensor:
    """Filter along an axis with weights that sum to 1, dropping a pixel at each end."""
    first, middle, last = (colours.narrow(axis, at, colours.shape[axis] - 2) for at in range(3))
    return (middle * (1 - before - after)).addcmul(first, before).addcmul(last, after)
