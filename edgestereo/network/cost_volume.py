"""The interface between a cost volume and the refinement stages that read it."""

from typing import NamedTuple, Protocol

from torch import Tensor


class CostLookup(Protocol):
    def look_up(self, disparity_px: Tensor, candidates_px: Tensor | None = None) -> Tensor:
        """Sample a window around (B, 1, H, W) disparities, then (B, K, H, W) candidates."""


class MatchLogits(NamedTuple):
    logits: Tensor  # (B, D, H, W); level k is a disparity of `max_disparity_px - k * level_px`
    level_px: int
    max_disparity_px: int


class CostVolumes(NamedTuple):
    initial_disparity_px: Tensor
    lookups: dict[int, CostLookup]  # by the stride of the stage that reads it
    logits: tuple[MatchLogits, ...] = ()  # for the matching loss
