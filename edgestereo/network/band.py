"""A cost volume of correlations over a limited band of disparities.

Level k is a disparity of (top - k) cells, from `top` down to -1. Levels therefore follow the
right view's columns, which is the order that the matrix products give.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.aggregation import Aggregator, occlusion_cue
from edgestereo.network.constants import BAND_EDGE_MARGIN, FEATURE_NORM_EPSILON
from edgestereo.network.cost_volume import CostVolumes, MatchLogits
from edgestereo.network.encoders import Pyramid
from edgestereo.network.layers import normalise_channels, replaceable
from edgestereo.network.sampling import per_channel, sample_linear
from edgestereo.network.spec import SIZE_MULTIPLE_PX, BandSpec, FeatureSpec

START_LOGIT_SCALE = 12.0


def band_products(left: Tensor, right: Tensor, top: int, block: int) -> Tensor:
    """Correlate (B, H, W, C) features into (B, top + 2, H, W). `block` must divide H * W.

    The image is flattened and cut into blocks, so time and memory grow with the disparity range
    and not with the width. Scores whose right cell is outside the row are invalid: see `in_frame`.
    """
    batch, height, width, channels = left.shape
    level_count, device = top + 2, left.device
    span = block + level_count - 1  # right cells that one block of left cells can match
    starts = torch.arange(0, height * width, block, device=device)
    cells = (starts[:, None] + torch.arange(-top, span - top, device=device)).float()
    cells = cells.clamp(min=0).minimum(starts[-1:].float() + (block - 1))
    windows = right.flatten(1, 2)[:, cells.int()]
    products = left.reshape(batch, -1, block, channels) @ windows.transpose(2, 3)
    # Level k of a block's cell i is its product with the window's cell i + k.
    levels = torch.arange(level_count, device=device)[:, None]
    diagonals = levels + (span + 1) * torch.arange(block, device=device)
    scores = products.flatten(2)[:, :, diagonals]
    return scores.transpose(1, 2).reshape(batch, level_count, height, width)


def in_frame(width: int, top: int, device: torch.device) -> Tensor:
    """Return a (top + 2, 1, W) mask: 1 where a level's right cell is inside the row."""
    shift = torch.arange(-top, 2, device=device).view(-1, 1, 1)
    column = torch.arange(width, device=device) + shift
    return ((column >= 0) & (column < width)).float()


@replaceable
def band_scores(features: Tensor, top: int, block: int) -> Tensor:
    """Correlate (2B, C, H, W) features, left views first. Scores outside the frame are 0."""
    left, right = features.permute(0, 2, 3, 1).chunk(2)
    inside = in_frame(left.shape[2], top, left.device)
    return band_products(left, right, top, block) * (inside / int(features.shape[1]))


class BandLookup:
    """Volumes stacked along the level axis, so that one gather samples a window from each."""

    def __init__(self, bands: list[Tensor], radii: list[int], top: int, level_px: int) -> None:
        self.stack = torch.cat(bands, 1) if len(bands) > 1 else bands[0]
        self.top, self.level_px = top, level_px
        # Created on the device: a copy from the host would stall a GPU and break CUDA graphs.
        steps = [torch.arange(r, -r - 1, -1, device=self.stack.device).float() for r in radii]
        self.offsets_px = torch.cat(steps).view(1, -1, 1, 1) * level_px
        self.bases = [torch.full_like(each, band * (top + 2)) for band, each in enumerate(steps)]

    def look_up(self, disparity_px: Tensor, candidates_px: Tensor | None = None) -> Tensor:
        taps_px, bases = disparity_px + self.offsets_px, self.bases
        if candidates_px is not None:
            taps_px = torch.cat([taps_px, candidates_px], 1)
            bases = [*bases, torch.zeros(int(candidates_px.shape[1]), device=taps_px.device)]
        level = (self.top - taps_px * (1 / self.level_px)).clamp(0, self.top + 1 - BAND_EDGE_MARGIN)
        if len(self.bases) > 1:
            level = level + torch.cat(bases).view(1, -1, 1, 1)
        return sample_linear(self.stack, level)


class BandCostVolume(nn.Module):
    """Build coarse and fine volumes. No weight depends on `max_disparity_px`, so it may change."""

    steps: Tensor

    def __init__(self, spec: BandSpec, features: FeatureSpec, context_width: int) -> None:
        super().__init__()
        self.max_disparity_px = spec.max_disparity_px
        self.stride = features.stride
        self.coarse_radii = [spec.mixed_radius, spec.raw_radius, spec.occlusion_radius]
        self.fine_radius = spec.fine_radius
        self.lookup_widths = {
            2 * self.stride: sum(2 * r + 1 for r in self.coarse_radii),
            self.stride: 2 * spec.fine_radius + 1,
        }
        self.aggregator = Aggregator(context_width, spec.attention_width)
        self.occlusion_weight = nn.Parameter(torch.tensor(0.2))
        self.log_scales = nn.Parameter(torch.full((2,), math.log(START_LOGIT_SCALE)))
        self.register_buffer("steps", per_channel([-1, 0, 1]), persistent=False)

    def forward(self, features: Tensor, context: Pyramid) -> CostVolumes:
        """`features` are the left views, then the right ones, with zero mean over channels."""
        top, stride = self.max_disparity_px // self.stride, self.stride
        features = normalise_channels(features.float(), 2, FEATURE_NORM_EPSILON)
        fine = band_scores(features, top, (SIZE_MULTIPLE_PX // stride) ** 2 // 2)
        raw = F.avg_pool2d(fine, 2)
        aggregated = self.aggregator(raw, context[2 * stride]).float()
        occlusion = occlusion_cue(aggregated, top + 2)
        mixed = aggregated + self.occlusion_weight * occlusion
        coarse_scale, fine_scale = self.log_scales.exp()
        logits = mixed * coarse_scale
        return CostVolumes(
            initial_disparity_px=(top - self._best_level(logits, top)) * stride,
            lookups={
                2 * stride: BandLookup([mixed, raw, occlusion], self.coarse_radii, top, stride),
                stride: BandLookup([fine], [self.fine_radius], top, stride),
            },
            logits=(
                MatchLogits(logits, stride, self.max_disparity_px),
                MatchLogits(fine * fine_scale, stride, self.max_disparity_px),
            ),
        )

    def _best_level(self, logits: Tensor, top: int) -> Tensor:
        """Return the arg-max level, refined by a soft-max over it and its two neighbours."""
        levels = logits.argmax(1, keepdim=True).float().clamp(1, top) + self.steps
        weights = logits.gather(1, levels.int()).softmax(1)
        return (weights * levels).sum(1, keepdim=True)
