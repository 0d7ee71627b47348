"""Passing frames from one thread to the next."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
# No call blocks for longer, so that a request to stop is noticed soon.
POLL_S = 0.1


class LatestValueQueue(Generic[Item]):
    """A queue of one item. When it is full, a lossy one replaces the item; another one waits."""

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
        """Return the item, or None after `POLL_S`. An ended, empty queue raises its reason."""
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

    def start_producer(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Run `work` in a thread. An exception that ends it is raised again by `take`."""

        def run() -> None:
            try:
                work()
            except BaseException as reason:
                self.end(reason)

        thread = threading.Thread(target=run, name=f"edgestereo {name}", daemon=True)
        thread.start()
        return thread
