"""The pipeline: one thread rectifies, one runs the network, and the caller takes the results."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from edgestereo.formats.arrays import Array
from edgestereo.formats.pixels import guess_bit_depth
from edgestereo.geometry.alignment import find_misalignment
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.live.health import Health, StreamStatus
from edgestereo.runtime.live.pairs import POLL_S, Pair, Slot, Source, start_thread
from edgestereo.runtime.preprocess import Prepared
from edgestereo.runtime.result import DepthFrame, DepthResult, find_doubt

log = logging.getLogger(__name__)

Prepare = Callable[[Array, Array, Rig | None, int], Prepared]
_ALIGNMENT_EVERY_S = 10
_TIMED_FRAMES = 8
_SPARE_S = 0.002


class _Ready(NamedTuple):
    prepared: Prepared
    captured_s: float
    timestamp_ns: int
    frame_id: str
    checked: bool


class DepthStream:
    """An iterator of `DepthFrame`s. Close it, or use it in a `with` block.

    A live source gives the newest frame, and drops those that nobody took. A file gives them all.
    """

    def __init__(
        self,
        source: Source,
        prepare: Prepare,
        infer: Callable[[Prepared], DepthResult],
        *,
        swap: bool,
    ) -> None:
        self._source, self._prepare, self._infer, self._swap = source, prepare, infer, swap
        self._ready: Slot[_Ready] = Slot(lossy=source.live)
        self._results: Slot[DepthFrame] = Slot(lossy=source.live)
        self._health, self._closing = Health(), threading.Event()
        self._bit_depth = source.bit_depth or 8
        self._free_at_s = 0.0
        self._misalignment: str | None = None
        self._threads = [
            start_thread("preparation", self._keep_preparing, self._ready),
            start_thread("inference", self._keep_inferring, self._results),
        ]

    @property
    def status(self) -> StreamStatus:
        dropped = self._source.dropped + self._ready.dropped + self._results.dropped
        return self._health.status(dropped, self._source.problems)

    def poll(self) -> DepthFrame | None:
        """The next frame, or None after a tenth of a second. EOFError at the end."""
        return self._results.take()

    def __iter__(self) -> Iterator[DepthFrame]:
        return self

    def __next__(self) -> DepthFrame:
        with suppress(EOFError):
            while (frame := self.poll()) is None:
                pass
            return frame
        raise StopIteration

    def _keep_preparing(self) -> None:
        taken_s: deque[float] = deque([0.0], _TIMED_FRAMES)
        checked_s = -float(_ALIGNMENT_EVERY_S)
        while not self._closing.is_set():
            if not self._ready.wait_until_taken():
                continue
            if self._source.live:
                # A pair that is made ready early only grows old while the network is busy.
                self._closing.wait(self._free_at_s - max(taken_s) - _SPARE_S - time.monotonic())
            if (pair := self._source.read()) is None:
                continue
            started_s = time.monotonic()
            prepared = self._prepare_pair(pair)
            taken_s.append(time.monotonic() - started_s)
            self._health.saw(*prepared.views)
            if checked := started_s - checked_s > _ALIGNMENT_EVERY_S:
                checked_s, self._misalignment = started_s, find_misalignment(*prepared.views)
            self._ready.put(
                _Ready(prepared, pair.captured_s, pair.timestamp_ns, pair.frame_id, checked)
            )

    def _prepare_pair(self, pair: Pair) -> Prepared:
        views = (pair.right, pair.left) if self._swap else (pair.left, pair.right)
        # The scale of 16-bit frames only ever widens, so a dark frame does not change it.
        self._bit_depth = max(self._bit_depth, guess_bit_depth(views))
        return self._prepare(*views, pair.rig, self._bit_depth)

    def _warn(self, result: DepthResult) -> None:
        warning = self._misalignment or find_doubt(result)
        if warning and not self._health.warning:
            log.warning("%s", warning)
        self._health.warning = warning

    def _keep_inferring(self) -> None:
        taken_s: deque[float] = deque(maxlen=_TIMED_FRAMES)
        while not self._closing.is_set():
            started_s = time.monotonic()
            # Said before the slot empties, which is what wakes the other thread.
            self._free_at_s = started_s + min(taken_s, default=0)
            if (ready := self._ready.take()) is None:
                continue
            self._free_at_s = (started_s := time.monotonic()) + min(taken_s, default=0)
            result = self._infer(ready.prepared)
            done_s = time.monotonic()
            taken_s.append(min(done_s - started_s, 10 * POLL_S))
            if ready.checked:
                self._warn(result)
            self._health.finished(ready.captured_s)
            frame = DepthFrame(
                **vars(result),
                timestamp_ns=ready.timestamp_ns,
                latency_ms=1000 * (done_s - ready.captured_s),
                frame_id=ready.frame_id,
            )
            self._results.put(frame)

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        for slot in (self._ready, self._results):
            slot.end(EOFError())
        for thread in self._threads:
            thread.join()
        self._source.close()

    def __enter__(self) -> "DepthStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
