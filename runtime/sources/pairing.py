"""Pairing two cameras' frames by their timestamps."""

import threading
import time
from collections import deque
from itertools import pairwise
from statistics import median

from edgestereo.runtime.sources.base import CameraFrame

_WAITING_FRAMES, _TIMED_FRAMES = 4, 16
# Of two free-running cameras, one frame is always within half a period.
_PERIOD_SHARE = 0.55
_UNPAIRED_LIMIT_S = 3


class Pairing:
    def __init__(self, max_skew_ms: float | None, *, by_timestamp: bool = False) -> None:
        self.dropped = 0
        self._max_skew_s, self._by_timestamp = max_skew_ms and max_skew_ms / 1000, by_timestamp
        self._waiting: tuple[list[CameraFrame], list[CameraFrame]] = ([], [])
        self._times_s: list[deque[float]] = [deque(maxlen=_TIMED_FRAMES) for _ in self._waiting]
        self._arrived_s, self._paired_s = [0.0, 0.0], time.monotonic()
        self._lock = threading.Lock()

    def _time_s(self, frame: CameraFrame) -> float:
        return frame.timestamp_ns / 1e9 if self._by_timestamp else frame.captured_s

    def _allowed_s(self) -> float:
        gaps = [[b - a for a, b in pairwise(times)] for times in self._times_s]
        return self._max_skew_s or _PERIOD_SHARE * min(median(each or [0]) for each in gaps)

    def add(self, side: int, frame: CameraFrame) -> tuple[CameraFrame, CameraFrame] | None:
        """Return the pair that this frame completes, or None while it waits for its partner."""
        with self._lock:
            own, others, time_s = self._waiting[side], self._waiting[1 - side], self._time_s(frame)
            self._times_s[side].append(time_s)
            self._arrived_s[side] = time.monotonic()
            skews_s = [abs(self._time_s(each) - time_s) for each in others]
            if not skews_s or min(skews_s) > self._allowed_s():
                own.append(frame)
                self.dropped += len(own[:-_WAITING_FRAMES]) * (side == 0)
                del own[:-_WAITING_FRAMES]
                return None
            place = skews_s.index(min(skews_s))
            left, right = (others[place], frame) if side else (frame, others[place])
            self.dropped += place if side else len(own)
            del own[:], others[: place + 1]
            self._paired_s = time.monotonic()
        return left, right

    @property
    def problems(self) -> list[str]:
        if min(self._arrived_s) - self._paired_s < _UNPAIRED_LIMIT_S:
            return []
        return ["The cameras' frames are too far apart in time to pair. Raise --max-skew-ms."]
