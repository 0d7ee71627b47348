"""Figures and faults of a running stream. All times are on the monotonic clock."""

import threading
import time
import zlib
from collections import deque
from dataclasses import dataclass
from statistics import median

from edgestereo.formats.arrays import Image

_FROZEN_S, _BLACK_S, _MIN_STALE_S = 5, 1, 2
_STALE_PERIODS = 4
_BLACK_LEVEL, _SAMPLE_STEP = 12, 7
_SIDES = ("left", "right")
_WINDOW = 30
STARTING = "Starting."


@dataclass(frozen=True)
class StreamStatus:
    frames: int
    dropped: int
    fps: float
    latency_ms: float | None  # from capture to depth: the median of the latest frames
    problems: tuple[str, ...]  # each makes the depth stale or worthless
    warnings: tuple[str, ...]

    @property
    def healthy(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        latency = "" if self.latency_ms is None else f"{self.latency_ms:.0f} ms latency, "
        return f"{self.fps:.1f} FPS, {latency}{self.frames} frames, {self.dropped} dropped"


class Health:
    def __init__(self) -> None:
        self.warning: str | None = None
        self._frames, self._lock = 0, threading.Lock()
        self._done: deque[tuple[float, float]] = deque(maxlen=_WINDOW)
        self._checksums = [0, 0]
        self._seen_s = 0.0
        self._changed_s, self._lit_s = [0.0, 0.0], [0.0, 0.0]

    def saw(self, left: Image, right: Image) -> None:
        """A sensor's noise changes every frame, however still the scene."""
        now_s = time.monotonic()
        with self._lock:
            for side, view in enumerate((left, right)):
                sample = view[::_SAMPLE_STEP, ::_SAMPLE_STEP].copy()
                if (checksum := zlib.crc32(sample.data)) != self._checksums[side]:
                    self._checksums[side], self._changed_s[side] = checksum, now_s
                # A few hot pixels or a burnt-in clock do not make a picture.
                if (sample > _BLACK_LEVEL).mean() > 0.01 or not self._seen_s:
                    self._lit_s[side] = now_s
            self._seen_s = now_s

    def finished(self, captured_s: float) -> None:
        with self._lock:
            self._frames += 1
            self._done.append((now_s := time.monotonic(), now_s - captured_s))

    def status(self, dropped: int, source_problems: list[str]) -> StreamStatus:
        with self._lock:
            done, frames, problems = list(self._done), self._frames, self._view_problems()
        fps, latency_ms = 0.0, None
        if done:
            latency_s, idle_s = median(each for _, each in done), time.monotonic() - done[-1][0]
            period_s = (done[-1][0] - done[0][0]) / max(1, len(done) - 1)
            if idle_s > max(_MIN_STALE_S, _STALE_PERIODS * min(max(period_s, latency_s), 5)):
                problems = [] if source_problems else ["No new depth is being made."]
            else:
                fps, latency_ms = period_s and round(1 / period_s, 2), round(1000 * latency_s, 1)
        elif not source_problems:
            problems = [STARTING]
        warnings = (self.warning,) if self.warning else ()
        return StreamStatus(
            frames, dropped, fps, latency_ms, (*source_problems, *problems), warnings
        )

    def _view_problems(self) -> list[str]:
        problems = []
        for side, name in enumerate(_SIDES):
            if self._seen_s - self._lit_s[side] > _BLACK_S:
                problems.append(f"The {name} view is black. Check its lens cap and exposure.")
            elif self._seen_s - self._changed_s[side] > _FROZEN_S:
                problems.append(f"The {name} view is frozen. Restart that camera.")
        return problems
