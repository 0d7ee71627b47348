"""The latest frame as pictures, for the page and the window. It is drawn only on request."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.runtime.picture import (
    colour_regions,
    colour_scale,
    kept_range_px,
    panel_maps,
)
from edgestereo.runtime.result import DepthFilter, DepthFrame
from edgestereo.runtime.sinks.base import Sink

_PANEL_WIDTH_PX = 800
_RANGE_INERTIA = 0.8


class PreviewImage(NamedTuple):
    panels: dict[str, Image]  # by caption
    ramp: Array | None = None
    scale: Sequence[str] = ()
    note: str = ""


def panel_size(view: Array) -> Size:
    size = size_of(view)
    scale = min(1, _PANEL_WIDTH_PX / max(size))
    return Size(max(1, round(size.width * scale)), max(1, round(size.height * scale)))


class Preview(Sink):
    def __init__(self, depth_filter: DepthFilter | None = None) -> None:
        self.depth_filter = depth_filter or DepthFilter()
        self.frame: DepthFrame | None = None
        self._shown: tuple[int, Callable[[], PreviewImage] | None] = (0, None)
        self._drawn: tuple[int, PreviewImage | None] = (0, None)
        self._range_px: Array | None = None
        self._drawing = threading.Lock()

    def show(self, draw: Callable[[], PreviewImage]) -> None:
        self._shown = self._shown[0] + 1, draw

    def write(self, frame: DepthFrame) -> None:
        self.frame = frame
        self.show(lambda: self._draw_depth(frame))

    def latest(self) -> tuple[int, PreviewImage | None]:
        """Return the number of the newest frame, and its pictures."""
        with self._drawing:
            number, draw = self._shown
            if draw and number != self._drawn[0]:
                self._drawn = number, draw()
            return self._drawn

    def _draw_depth(self, frame: DepthFrame) -> PreviewImage:
        size = panel_size(frame.left)
        disparity_px, regions = panel_maps(frame, self.depth_filter, size)
        # The scale follows the scene slowly, so that colours do not flicker.
        found_px = np.array(kept_range_px(disparity_px, regions.measured))
        before_px = found_px if self._range_px is None else self._range_px
        self._range_px = _RANGE_INERTIA * before_px + (1 - _RANGE_INERTIA) * found_px
        range_px = float(self._range_px[0]), float(self._range_px[1])
        panels = {
            "Left view": cv2.resize(frame.left, size, interpolation=cv2.INTER_AREA),
            "Depth" if frame.rig else "Disparity": colour_regions(disparity_px, regions, range_px),
        }
        note = "Magenta is too near, white is too far, and black is unknown."
        return PreviewImage(panels, *colour_scale(range_px, frame.rig), note)
