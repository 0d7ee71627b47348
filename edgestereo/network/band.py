"""A correlation volume that holds only a band of disparities.

Level k of a band is a disparity of (top - k) cells, from `top` down to -1. Levels thus run with
the right view's columns, which is the order that the matrix products give.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.aggregation import Aggregator, occlusion_cue
from edgestereo.network.constants import BAND_EDGE_MARGIN, FEATURE_NORM_EPSILON
from edgestereo.network.encoders import Pyramid
from edgestereo.network.layers import unit_strength
from edgestereo.network.replaceable import replaceable
from edgestereo.network.sampling import per_channel, read_levels
from edgestereo.network.spec import SIZE_MULTIPLE_PX, BandSpec, FeatureSpec
from edgestereo.network.volume import Matches, MatchLogits, Window

START_LOGIT_SCALE = 12.0


def band_products(left: Tensor, right: Tensor, top: int, block: int) -> Tensor:
    """Dot products of (B, H, W, C) features -> (B, top + 2, H, W). H * W is a multiple of `block`.

    The image is read as one long row and cut into blocks, so work and memory grow with the range
    and not with the width. Scores whose right cell is outside the row are junk: see `in_frame`.
    """
    batch, height, width, channels = left.shape
    level_count, device = top + 2, left.device
    span = block + level_count - 1  # of the right cells that a block of left ones can match
    starts = torch.arange(0, height * width, block, device=device)
    cells = (starts[:, None] + torch.arange(-top, span - top, device=device)).float()
    cells = cells.clamp(min=0).minimum(starts[-1:].float() + (block - 1))
    windows = right.flatten(1, 2)[:, cells.int()]
    products = left.reshape(batch, -1, block, channels) @ windows.transpose(2, 3)
    # Level k of a block's cell i is its product with the window's cell i + k.
    diagonals = torch.arange(level_count, device=device)[:, None] + (span + 1) * torch.arange(
        block, device=device
    )
    scores = products.flatten(2)[:, :, diagonals]
    return scores.transpose(1, 2).reshape(batch, level_count, height, width)


def in_frame(width: int, top: int, device: torch.device) -> Tensor:
    """(top + 2, 1, W): 1 where a level's right cell lies inside the row, else 0."""
    shift = torch.arange(-top, 2, device=device).view(-1, 1, 1)
    column = torch.arange(width, device=device) + shift
    return ((column >= 0) & (column < width)).float()


@replaceable
def band_scores(features: Tensor, top: int, block: int) -> Tensor:
    """Mean products of (2B, C, H, W) features, left views first. They are 0 outside the frame."""
    left, right = features.permute(0, 2, 3, 1).chunk(2)
    inside = in_frame(left.shape[2], top, left.device)
    return band_products(left, right, top, block) * (inside / int(features.shape[1]))


class BandVolume:
    """Bands stacked on the level axis, so that one gather reads a window from each."""

    def __init__(self, bands: list[Tensor], radii: list[int], top: int, level_px: int) -> None:
        self.stack = torch.cat(bands, 1) if len(bands) > 1 else bands[0]
        self.top, self.level_px = top, level_px
        # Made on the device: a copy from the host would stall a GPU, and prevent a CUDA graph.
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
        return read_levels(self.stack, level)


class BandMatcher(nn.Module):
    """No weight depends on the range, so training narrows `max_disparity_px` to fit its crops."""

    steps: Tensor

    def __init__(self, spec: BandSpec, features: FeatureSpec, context_width: int) -> None:
        super().__init__()
        self.max_disparity_px = spec.max_disparity_px
        self.stride = features.stride
        self.coarse_radii = [spec.mixed_radius, spec.raw_radius, spec.occlusion_radius]
        self.fine_radius = spec.fine_radius
        self.windows = {
            2 * self.stride: Window(sum(2 * r + 1 for r in self.coarse_radii), spec.mixed_radius),
            self.stride: Window(2 * spec.fine_radius + 1, spec.fine_radius),
        }
        self.aggregator = Aggregator(context_width, spec.attention_width)
        self.occlusion_weight = nn.Parameter(torch.tensor(0.2))
        self.log_scales = nn.Parameter(torch.full((2,), math.log(START_LOGIT_SCALE)))
        self.register_buffer("steps", per_channel([-1, 0, 1]), persistent=False)

    def forward(self, features: Tensor, context: Pyramid) -> Matches:
        """`features` hold the left views, then the right ones. Each cell's mean is 0."""
        top, stride = self.max_disparity_px // self.stride, self.stride
        features = unit_strength(features.float(), 2, FEATURE_NORM_EPSILON)
        fine = band_scores(features, top, (SIZE_MULTIPLE_PX // stride) ** 2 // 2)
        raw = F.avg_pool2d(fine, 2)
        aggregated = self.aggregator(raw, context[2 * stride]).float()
        occlusion = occlusion_cue(aggregated, top + 2)
        mixed = aggregated + self.occlusion_weight * occlusion
        coarse_scale, fine_scale = self.log_scales.exp()
        logits = mixed * coarse_scale
        return Matches(
            start_px=(top - self._best_level(logits, top)) * stride,
            volumes={
                2 * stride: BandVolume([mixed, raw, occlusion], self.coarse_radii, top, stride),
                stride: BandVolume([fine], [self.fine_radius], top, stride),
            },
            logits=tuple(
                MatchLogits(each, stride, self.max_disparity_px)
                for each in (logits, fine * fine_scale)
            ),
        )

    def _best_level(self, logits: Tensor, top: int) -> Tensor:
        """The arg-max, refined by a soft-max over it and its two neighbours."""
        levels = logits.argmax(1, keepdim=True).float().clamp(1, top) + self.steps
        weights = logits.gather(1, levels.int()).softmax(1)
        return (weights * levels).sum(1, keepdim=True)
