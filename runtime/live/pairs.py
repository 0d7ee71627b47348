"""What a source gives, and the hand-over between two threads."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, Size, size_of
from edgestereo.geometry.rig import Rig

Item = TypeVar("Item")
Layout = Literal["side-by-side", "top-bottom"]
POLL_S = 0.1


@dataclass(frozen=True)
class SourceOptions:
    layout: Layout = "side-by-side"
    swap: bool = False
    capture_size: Size | None = None
    fps: float | None = None
    pixel_format: str | None = None
    max_skew_ms: float | None = None


class Shot(NamedTuple):
    """One camera's frame. Colour may be a reversed view of BGR, which costs nothing if dropped."""

    image: Array
    captured_s: float  # on the monotonic clock
    timestamp_ns: int  # since the epoch; in a video, since its start


class Pair(NamedTuple):
    left: Array
    right: Array
    captured_s: float
    timestamp_ns: int
    rig: Rig | None = None  # where the source tells
    frame_id: str = ""


def split_shot(shot: Shot, layout: Layout) -> Pair:
    image, axis = shot.image, 1 if layout == "side-by-side" else 0
    half, odd = divmod(image.shape[axis], 2)
    if odd:
        raise InputError(
            f"A {size_of(image)} frame cannot be two views {layout}. Check --layout and "
            "--capture-size, or give the right camera too."
        )
    views = (image[:, :half], image[:, half:]) if axis else (image[:half], image[half:])
    return Pair(*views, shot.captured_s, shot.timestamp_ns)


class Source(ABC):
    live: bool  # a live source drops what is not taken in time; a file waits
    bit_depth: int | None = None

    @abstractmethod
    def read(self) -> Pair | None:
        """None if nothing came for a moment. EOFError at the end."""

    @property
    def dropped(self) -> int:
        return 0

    @property
    def problems(self) -> list[str]:
        return []

    @abstractmethod
    def close(self) -> None: ...


class Slot(Generic[Item]):
    """Holds one item, so nothing ever queues. A lossy slot replaces an item that is not taken."""

    def __init__(self, *, lossy: bool) -> None:
        self.dropped = 0
        self._lossy, self._changed = lossy, threading.Condition()
        self._items: list[Item] = []
        self._end: BaseException | None = None

    def put(self, item: Item) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._lossy or not self._items or self._end)
            self.dropped += len(self._items) * self._lossy
            self._items = [item]
            self._changed.notify_all()

    def take(self) -> Item | None:
        """None if nothing came for a moment. Once the slot has ended and is empty, it raises."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._end, POLL_S)
            if self._items:
                self._changed.notify_all()
                return self._items.pop()
            if self._end:
                raise self._end
        return None

    def wait_until_taken(self) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(lambda: not self._items or self._end, POLL_S))

    def end(self, reason: BaseException) -> None:
        with self._changed:
            self._end = self._end or reason
            self._changed.notify_all()


def start_thread(name: str, work: Callable[[], None], output: Slot[Item]) -> threading.Thread:
    """Whatever ends the work reaches the thread that reads its output."""

    def run() -> None:
        try:
            work()
        except BaseException as reason:
            output.end(reason)

    thread = threading.Thread(target=run, name=f"edgestereo {name}", daemon=True)
    thread.start()
    return thread
