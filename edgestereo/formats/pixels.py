"""Converting views in any pixel format to the networks' 8-bit RGB."""

from collections.abc import Iterable

import cv2
import numpy as np

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, Image, check_size, size_of

_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)


def guess_bit_depth(views: Iterable[Array]) -> int:
    """Return the smallest common sensor bit depth that holds every value of the 16-bit views."""
    peak = max((int(view.max()) for view in views if view.dtype.itemsize == 2), default=0)
    return next(bits for bits in _SENSOR_BIT_DEPTHS if peak < 2**bits)


def check_bit_depth(bit_depth: int | None) -> int | None:
    if bit_depth is not None and bit_depth not in range(8, 17):
        raise InputError(f"The bit depth is {bit_depth}. Give a whole number from 8 to 16.")
    return bit_depth


def to_rgb_pair(left: Array, right: Array, bit_depth: int | None = None) -> tuple[Image, Image]:
    """Convert grey, RGB or RGBA views, uint8 or uint16, to (H, W, 3) uint8, copying if needed."""
    left, right = to_8_bit_pair(left, right, bit_depth)
    return to_rgb(left), to_rgb(right)


def to_8_bit_pair(left: Array, right: Array, bit_depth: int | None = None) -> tuple[Array, Array]:
    """Like `to_rgb_pair`, but if either view is grey, return both as (H, W)."""
    views = [_without_alpha(left, "left"), _without_alpha(right, "right")]
    if size_of(views[0]) != size_of(views[1]):
        raise InputError(
            f"The left view is {size_of(views[0])}, but the right one is {size_of(views[1])}. "
            "Give the two views of one pair, at one size."
        )
    bit_depth = bit_depth or guess_bit_depth(views)
    views = [_to_8_bits(view, bit_depth) for view in views]
    if any(view.ndim == 2 for view in views):
        # Colour against grey would match worse than grey against grey.
        views = [to_grey(view) for view in views]
    return views[0], views[1]


def to_rgb(view: Array) -> Image:
    return cv2.cvtColor(view, cv2.COLOR_GRAY2RGB) if view.ndim == 2 else view


def to_grey(view: Array) -> Array:
    return view if view.ndim == 2 else cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)


def _without_alpha(given: Array, side: str) -> Array:
    view = np.asarray(given)
    if view.dtype.kind != "u" or view.dtype.itemsize > 2:
        found = view.dtype if view.ndim else type(given).__name__
        raise InputError(f"The {side} view is {found}. Give an array of uint8 or uint16 pixels.")
    if view.ndim not in (2, 3) or view.shape[2:] not in [(), (1,), (2,), (3,), (4,)]:
        raise InputError(
            f"The {side} view has the shape {view.shape}. Give (height, width) for grey, "
            "or (height, width, 3) for RGB."
        )
    check_size(size_of(view), f"The {side} view")
    if view.ndim == 2:
        return view
    return view[..., 0] if view.shape[2] < 3 else view[..., :3]


def _to_8_bits(view: Array, bit_depth: int) -> Array:
    if view.dtype == np.uint8:
        # NumPy takes ten times as long as OpenCV to copy `bgr[..., ::-1]`.
        if view.strides[1:] == (3, -1):
            return cv2.cvtColor(view[..., ::-1], cv2.COLOR_BGR2RGB)
        return np.ascontiguousarray(view)
    # A shift undoes both ways of widening 8 bits: padding with zeros, and stretching.
    eight_bits: Array = np.minimum(view >> (int(bit_depth) - 8), 255).astype(np.uint8, order="C")
    return eight_bits
