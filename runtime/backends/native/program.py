"""A program: a list of kernel calls, on tensors that have no memory yet."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from edgestereo.formats.arrays import Array

# kRowPixels in csrc/tensor.h, and kGroup in csrc/multiply.h.
ROW_PIXELS, GROUP = 48, 12
FLOAT_BYTES, CACHE_LINE_BYTES = 4, 64
CACHE_LINE_FLOATS = CACHE_LINE_BYTES // FLOAT_BYTES


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return divide_up(count, multiple) * multiple


def odd_lines(floats: int) -> int:
    """Round a stride up to an odd count of cache lines, so that its rows share no cache sets."""
    return (divide_up(floats, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Return an array that starts on a cache line, as the kernels' vectors need."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(dtype).reshape(shape)


@dataclass(eq=False)
class Buffer:
    """Memory that one step writes and later steps read, or an `array` of the caller's."""

    rows: int
    row_floats: int
    array: Array | None = None


@dataclass(frozen=True)
class Tensor:
    """A map in one of the two layouts of csrc/tensor.h."""

    buffer: Buffer
    height: int
    width: int
    channels: int
    lanes: int  # channels in a plane: 1 in the planar layout, a vector's in the blocked one
    first_plane: int = 0
    any_row: bool = False  # the task for a row also reads other rows

    @property
    def planes(self) -> int:
        return divide_up(self.channels, self.lanes)

    @property
    def row_pixels(self) -> int:
        return round_up(self.width, ROW_PIXELS)

    @property
    def plane_stride(self) -> int:
        return odd_lines(self.row_pixels * self.lanes)

    def with_halo(self) -> "Tensor":
        """Mark an input of which a task also reads other rows, so that those finish first."""
        return replace(self, any_row=True)

    def split(self, parts: int, channels: int) -> list["Tensor"]:
        """Split the planes into equal parts, each of which holds `channels`."""
        starts = range(self.first_plane, self.first_plane + self.planes, self.planes // parts)
        return [replace(self, channels=channels, first_plane=start) for start in starts]

    def pin(self) -> Array:
        """Give the tensor memory of its own, and return it as (H, planes, W, lanes)."""
        buffer = self.buffer
        if buffer.array is None:
            buffer.array = aligned_zeros((buffer.rows, buffer.row_floats))
        planes = buffer.array.reshape(self.height, -1, self.plane_stride)[:, self.first_plane :]
        pixels = planes[:, : self.planes, : self.width * self.lanes]
        return pixels.reshape(self.height, self.planes, self.width, self.lanes)


NO_TENSOR = Tensor(Buffer(0, 0), 0, 0, 0, 1)
# A bare buffer is one thread's scratch memory. An array is a constant or an input.
Argument: TypeAlias = int | float | Tensor | Buffer | Array


def scratch(floats: int) -> Buffer:
    return Buffer(1, floats)


class Step(NamedTuple):
    kernel: str
    tasks: int
    arguments: tuple[Argument, ...]  # in the order of the kernel's struct
    by_rows: bool  # task y works on row y of each tensor of that height
    scope: str


@dataclass
class Program:
    """Steps are added in the order in which they run. Each tensor is written by one step."""

    lanes: int
    steps: list[Step] = field(default_factory=list)
    _scope: str = "/"

    def planar(self, height: int, width: int, channels: int) -> Tensor:
        return _new_tensor(height, width, channels, 1)

    def blocked(self, height: int, width: int, channels: int) -> Tensor:
        return _new_tensor(height, width, channels, self.lanes)

    def add_rows(self, kernel: str, rows: int, *arguments: Argument) -> None:
        self.steps.append(Step(kernel, rows, arguments, True, self._scope))

    def add_tasks(self, kernel: str, tasks: int, *arguments: Argument) -> None:
        """Add a step whose tasks are not rows."""
        self.steps.append(Step(kernel, tasks, arguments, False, self._scope))

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Name the steps that are added inside the block, for the profile."""
        outer, self._scope = self._scope, f"{self._scope}{name}/"
        yield
        self._scope = outer


def _new_tensor(height: int, width: int, channels: int, lanes: int) -> Tensor:
    tensor = Tensor(Buffer(height, 0), height, width, channels, lanes)
    tensor.buffer.row_floats = tensor.planes * tensor.plane_stride
    return tensor
