"""The figures and problems of a running stream. All times are on the monotonic clock."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from edgestereo.runtime.sources.base import Source

_MIN_STALE_S, _STALE_PERIODS = 2, 4
_TIMED_FRAMES = 30
STARTING = "Starting."


@dataclass(frozen=True)
class StreamStatus:
    frames: int
    dropped: int
    withheld: int  # of the frames, those that had a problem and so no distance
    fps: float
    latency_ms: float | None  # from capture to depth: the median of the latest frames
    skew_ms: float  # between two cameras' frames
    problems: tuple[str, ...]  # each means that there is no current depth
    warnings: tuple[str, ...]
    paused: bool = False

    @property
    def healthy(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        latency = "" if self.latency_ms is None else f"{self.latency_ms:.0f} ms latency, "
        skew = f", {self.skew_ms:.0f} ms skew" if self.skew_ms >= 1 else ""
        withheld = f" ({self.withheld} with no depth)" if self.withheld else ""
        counts = f"{self.frames} frames{withheld}, {self.dropped} dropped"
        rate = "Paused, " if self.paused else f"{self.fps:.1f} FPS, {latency}"
        return f"{rate}{counts}{skew}"


class Health:
    def __init__(self, source: Source) -> None:
        self._source, self._lock = source, threading.Lock()
        self._frames = self._withheld = 0
        self._done: deque[tuple[float, float]] = deque(maxlen=_TIMED_FRAMES)
        self._problems: Sequence[str] = [STARTING]
        self._paused_at_s: float | None = None
        self._paused_s = 0.0

    def set_paused(self, paused: bool) -> None:
        """Stop or restart the clock, so that a pause is neither a stall nor a low frame rate."""
        with self._lock:
            now_s = self._now_s()
            self._paused_s = time.monotonic() - now_s
            self._paused_at_s = now_s if paused else None

    def _now_s(self) -> float:
        return time.monotonic() - self._paused_s if self._paused_at_s is None else self._paused_at_s

    def add_frame(self, captured_s: float, problems: Sequence[str]) -> None:
        """Note a frame that was just made, for the rate, the latency and the problems."""
        with self._lock:
            self._problems = problems
            self._done.append((self._now_s(), time.monotonic() - captured_s))

    def count_frame(self, problems: Sequence[str]) -> None:
        """Count a frame as it is handed over, since one that was made may never be taken."""
        with self._lock:
            self._frames += 1
            self._withheld += bool(problems)

    def status(self, dropped: int = 0) -> StreamStatus:
        """Return the status. `dropped` counts the frames that were lost after the source."""
        with self._lock:
            done, frames, problems = list(self._done), self._frames, self._problems
            now_s = self._now_s()
        source, fps, latency_ms = self._source, 0.0, None
        if done:
            latency_s, idle_s = median(each for _, each in done), now_s - done[-1][0]
            period_s = (done[-1][0] - done[0][0]) / max(1, len(done) - 1)
            if idle_s > max(_MIN_STALE_S, _STALE_PERIODS * min(max(period_s, latency_s), 5)):
                problems = ["No new depth is being made."]
            else:
                fps, latency_ms = period_s and round(1 / period_s, 2), round(1000 * latency_s, 1)
        return StreamStatus(
            frames,
            source.dropped + dropped,
            self._withheld,
            fps,
            latency_ms,
            round(source.skew_ms, 1),
            tuple(source.problems or problems),
            tuple(source.warnings),
        )
