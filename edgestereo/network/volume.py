"""What a correlation volume offers to the stages that read it."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


class Volume(Protocol):
    def look_up(self, disparity_px: Tensor, candidates_px: Tensor | None = None) -> Tensor:
        """Scores in a window around (B, 1, H, W) disparities, then at (B, K, H, W) candidates."""


@dataclass(frozen=True)
class Window:
    """The number of scores that a look-up gives, and which one is at the disparity itself."""

    width: int
    centre: int


@dataclass(frozen=True)
class MatchLogits:
    """(B, D, H, W) logits for the matching loss. Level k is `max_disparity_px - k * level_px`."""

    logits: Tensor
    level_px: int
    max_disparity_px: int


@dataclass(frozen=True)
class Matches:
    start_px: Tensor
    volumes: dict[int, Volume]
    logits: tuple[MatchLogits, ...] = ()
