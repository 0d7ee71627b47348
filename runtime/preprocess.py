"""From a user's two views to the network's inputs."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, Image, Mask, Size, size_of
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.geometry.rectification import rectifier
from edgestereo.geometry.rig import Rig
from edgestereo.geometry.vertical_alignment import levelled
from edgestereo.models.base import Model
from edgestereo.runtime.letterbox import Letterbox, plan_letterbox


@dataclass(frozen=True)
class Prepared:
    letterbox: Letterbox
    views: tuple[Image, Image]  # rectified, at the size that the network sees
    inputs: dict[str, Array]
    left: Image  # rectified, at the frame's size, and not the caller's buffer
    rig: Rig | None
    seen: Mask | None  # false where the rectified left view lies outside the raw one


@dataclass(frozen=True)
class Preparer:
    model: Model
    size: Size | None
    max_disparity_px: float | None
    min_depth_m: float | None
    level_rows: bool

    def letterbox(self, frame: Size, rig: Rig | None) -> Letterbox:
        wanted_px = self.max_disparity_px or 0.0
        if rig and self.min_depth_m:
            wanted_px = max(wanted_px, rig.disparity_px_at(self.min_depth_m))
        range_px = self.model.card.max_disparity_px
        max_scale = range_px / min(wanted_px, frame.width) if range_px and wanted_px else 1.0
        return plan_letterbox(frame, size=self.size, sizes=self.model.sizes, max_scale=max_scale)

    def prepare(
        self, left: Array, right: Array, rig: Rig | None, bit_depth: int | None
    ) -> Prepared:
        views = to_rgb_pair(left, right, bit_depth)
        frame = size_of(views[0])
        rig = rig and rig.for_frame(frame)
        letterbox, seen = self.letterbox(frame, rig), None
        if rig and rig.is_raw:
            first, second = (
                rectifier(rig, side, letterbox.resized)(views[side]) for side in (0, 1)
            )
            whole = rectifier(rig, 0, frame)
            kept, seen = first if letterbox.resized == frame else whole(views[0]), whole.seen
        else:
            first, second = map(letterbox.shrunk, views)
            # A camera may write its next frame into the same buffer.
            kept = views[0].copy() if np.may_share_memory(views[0], left) else views[0]
        if self.level_rows:
            second = levelled(first, second)
        inputs = {"left": letterbox.to_network(first), "right": letterbox.to_network(second)}
        return Prepared(letterbox, (first, second), inputs, kept, rig and rig.rectified(), seen)


def positive(value: object, name: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"The {name} is {value!r}. Give a positive number.")
    return float(value)
