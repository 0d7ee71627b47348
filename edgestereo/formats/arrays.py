"""Type aliases for arrays, and image sizes."""

import re
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from edgestereo.errors import InputError

MAX_SIDE_PX = 8192

# NumPy's and OpenCV's stubs lose the element type in most arithmetic, so these only document it.
Array: TypeAlias = NDArray[Any]
Image: TypeAlias = Array  # (H, W, 3) uint8 RGB
FloatMap: TypeAlias = Array  # (H, W) float32
Mask: TypeAlias = Array  # (H, W) bool


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def size_of(array: Array) -> Size:
    return Size(array.shape[1], array.shape[0])


def check_size(size: Size, subject: object) -> Size:
    if min(size) < 1 or max(size) > MAX_SIDE_PX:
        raise InputError(
            f"{subject} is {size}, but each side must be 1 to {MAX_SIDE_PX} px. Resize it."
        )
    return size


def parse_size(given: str | tuple[int, int]) -> Size:
    """Parse "WIDTHxHEIGHT" or (width, height). Raise InputError if invalid or over the limit."""
    sides: Any = given
    if isinstance(given, str):
        match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", given)
        sides = match and [int(side) for side in match.groups()]
    match sides:
        case [Integral() as width, Integral() as height]:
            return check_size(Size(int(width), int(height)), "The size")
    raise InputError(f"{given!r} is not a size. Give WIDTHxHEIGHT, such as 1280x720.")
