"""The pipeline from a source to its sinks.

One thread reads and preprocesses frames, one runs the network, and the caller takes the results.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from edgestereo.errors import InputError
from edgestereo.runtime.health import STARTING, Health, StreamStatus
from edgestereo.runtime.queues import POLL_S, LatestValueQueue
from edgestereo.runtime.result import DepthFrame
from edgestereo.runtime.sinks.base import Sink
from edgestereo.runtime.sources.base import Source
from edgestereo.runtime.sources.stored import StoredSource
from edgestereo.runtime.validity import Processor

log = logging.getLogger(__name__)

_TIMED_FRAMES = 8
_SPARE_S = 0.002


class DepthStream:
    """An iterator of `DepthFrame`s, made by `DepthEstimator.stream`. Close it, or use `with`.

    A live source gives the newest frame, and drops those that nobody took. A file gives them all,
    and any thread may pause it or make it loop.
    """

    def __init__(self, source: Source, make_processor: Callable[[], Processor]) -> None:
        self._source, self._make_processor = source, make_processor
        self._health, self._closing = Health(source), threading.Event()
        self._playing, self._restarting = threading.Event(), threading.Lock()
        self._playing.set()
        self._looping = self._is_replay = False
        self._problems_given: tuple[str, ...] = (STARTING,)
        self._network_free_at_s = 0.0
        self._start()

    def _start(self) -> None:
        # With a new processor, the jump back to a file's start cannot pass for a camera's fault.
        self._processor = self._make_processor()
        self._pending = LatestValueQueue[tuple[Any, float]](lossy=self._source.live)
        self._results = LatestValueQueue[DepthFrame](lossy=self._source.live)
        self._threads = [
            self._pending.start_producer("preprocessing", self._preprocess_frames),
            self._results.start_producer("inference", self._infer_frames),
        ]

    @property
    def status(self) -> StreamStatus:
        """The frame rate, latency, counts and problems at this moment."""
        status = self._health.status(self._pending.dropped + self._results.dropped)
        # The threads work ahead of the frame that a pause holds.
        return (
            replace(status, paused=True, problems=self._problems_given) if self.paused else status
        )

    @property
    def is_stored(self) -> bool:
        """Whether the source is a file or a folder, and so can pause and loop."""
        return isinstance(self._source, StoredSource)

    @property
    def paused(self) -> bool:
        """While this is set, the stream gives no frame, and loses none."""
        return not self._playing.is_set()

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._health.set_paused(self._only_if_stored(paused, "pause"))
        (self._playing.clear if paused else self._playing.set)()

    @property
    def looping(self) -> bool:
        """While this is set, the stream starts again at its end, with frames that are replays."""
        return self._looping

    @looping.setter
    def looping(self, looping: bool) -> None:
        self._looping = self._only_if_stored(looping, "loop")

    def _only_if_stored(self, wanted: bool, action: str) -> bool:
        if wanted and not self.is_stored:
            raise InputError(f"A {self._source.kind} cannot {action}. Only a file or folder can.")
        return wanted

    def status_with(self, sinks: Sequence[Sink]) -> StreamStatus:
        """Add the sinks' warnings. They are not problems, which would withhold the depth."""
        status, of_sinks = self.status, [each.warning for each in sinks if each.warning]
        return replace(status, warnings=(*status.warnings, *of_sinks))

    def poll(self) -> DepthFrame | None:
        """Return the next frame, or None after a tenth of a second. Raise EOFError at the end."""
        if not self._closing.is_set() and not self._playing.wait(POLL_S):
            return None
        try:
            if frame := self._results.take():
                self._problems_given = frame.problems
                self._health.count_frame(frame.problems)
        except EOFError:
            if not self._start_again():
                raise
            return None
        return frame

    def _start_again(self) -> bool:
        """Restart a stream that has ended, if it loops. Its threads have ended with it."""
        with self._restarting:
            source = self._source
            if not self._looping or self._closing.is_set() or not isinstance(source, StoredSource):
                return False
            source.rewind()
            self._is_replay = True
            self._start()
            return True

    def write_to(
        self,
        sinks: Sequence[Sink],
        max_frames: int | None = None,
        should_stop: Callable[[], bool] = bool,
    ) -> int:
        """Write frames to the sinks until the source ends or all are finished. Return the count."""
        count = 0
        for sink in sinks:
            sink.start(lambda: self.status_with(sinks))
        with suppress(EOFError):
            while count != max_frames and not should_stop():
                if (frame := self.poll()) is None:
                    continue
                if not count and frame.rig:
                    log.info("Field of view: %s", frame.rig.field_of_view())
                if not count and frame.nearest_measurable_m:
                    log.info("Nearest measurable depth: %.2f m", frame.nearest_measurable_m)
                count += 1
                for sink in sinks:
                    if not sink.finished:
                        sink.write(frame)
                if sinks and all(sink.finished for sink in sinks):
                    break
        return count

    def __iter__(self) -> Iterator[DepthFrame]:
        return self

    def __next__(self) -> DepthFrame:
        with suppress(EOFError):
            while (frame := self.poll()) is None:
                pass
            return frame
        raise StopIteration

    def _preprocess_frames(self) -> None:
        durations_s = deque([0.0], _TIMED_FRAMES)
        while not self._closing.is_set():
            if not self._pending.wait_until_taken():
                continue
            if self._source.live:
                # A frame that is read early only grows old while the network is busy.
                read_at_s = self._network_free_at_s - max(durations_s) - _SPARE_S
                self._closing.wait(read_at_s - time.monotonic())
            if (frame := self._source.read()) is None:
                continue
            started_s = time.monotonic()
            pair = self._processor.prepare(frame)
            durations_s.append(time.monotonic() - started_s)
            self._pending.put((pair, durations_s[-1]))

    def _infer_frames(self) -> None:
        durations_s: deque[float] = deque(maxlen=_TIMED_FRAMES)
        while not self._closing.is_set():
            # Set before the queue empties, since that is what wakes the other thread.
            self._network_free_at_s = time.monotonic() + min(durations_s, default=0)
            if (pending := self._pending.take()) is None:
                continue
            pair, preprocessing_s = pending
            self._network_free_at_s = (started_s := time.monotonic()) + min(durations_s, default=0)
            frame, result = pair.frame, self._processor.infer(pair)
            done_s = time.monotonic()
            durations_s.append(min(done_s - started_s, 10 * POLL_S))
            self._health.add_frame(frame.captured_s, result.problems)
            self._results.put(
                result.as_frame(
                    timestamp_ns=frame.timestamp_ns,
                    latency_ms=1000 * (done_s - frame.captured_s),
                    processing_ms=1000 * (preprocessing_s + done_s - started_s),
                    name=frame.name,
                    frame_id=frame.frame_id,
                    is_replay=self._is_replay,
                )
            )

    def close(self) -> None:
        with self._restarting:
            if self._closing.is_set():
                return
            self._closing.set()
        self._pending.end(EOFError())
        self._results.end(EOFError())
        for thread in self._threads:
            thread.join()
        self._source.close()

    def __enter__(self) -> "DepthStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
