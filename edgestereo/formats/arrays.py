"""Names for the arrays that pass between the parts."""

from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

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
