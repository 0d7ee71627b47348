"""The stored form of a rendered pair. It is uncompressed, so that a crop is quick to read."""

import struct
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.data.synthetic.flat.rendering import View
from edgestereo.formats.arrays import Array, Size, size_of

_HEADER = struct.Struct("<IId")  # width, height, and the disparity of one step
# Codes past the knee reach beyond white, so an overexposed sky stays so at a lower exposure.
_KNEE_CODES, _KNEE_LEVELS = (0, 215, 240, 255), (0, 215, 265, 430)
_LEVELS = np.interp(np.arange(256), _KNEE_CODES, _KNEE_LEVELS).astype(np.float32)


class PackedView(NamedTuple):
    codes: Array  # (H, W, 3) uint8
    steps: Array  # (H, W) uint16; 0 only for the sky
    step_px: float

    @property
    def size(self) -> Size:
        return size_of(self.steps)

    def unpacked(self, rows: slice = slice(None), columns: slice = slice(None)) -> View:
        disparity_px = self.steps[rows, columns] * np.float32(self.step_px)
        return View(cv2.LUT(self.codes[rows, columns], _LEVELS), disparity_px)


def pack(left: View, right: View) -> bytes:
    step_px = float(max(left.disparity_px.max(), right.disparity_px.max())) / 65535
    pieces = [_HEADER.pack(*size_of(left.colours), step_px)]
    for colours, disparity_px in (left, right):
        steps = np.maximum(np.rint(disparity_px / step_px), disparity_px > 0)
        codes = np.rint(np.interp(colours, _KNEE_LEVELS, _KNEE_CODES))
        pieces += [steps.astype("<u2").tobytes(), codes.astype(np.uint8).tobytes()]
    return b"".join(pieces)


def unpack(content: bytes) -> tuple[PackedView, PackedView]:
    width, height, step_px = _HEADER.unpack_from(content)
    layout = np.dtype([("steps", "<u2", (height, width)), ("codes", "u1", (height, width, 3))])
    views = np.frombuffer(content, layout, 2, _HEADER.size)
    left, right = (PackedView(views["codes"][i], views["steps"][i], step_px) for i in range(2))
    return left, right
