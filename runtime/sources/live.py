"""The base of cameras and ROS topics: their images are paired, and only the newest pair is kept."""

import threading
from collections.abc import Sequence
from typing import Any

from edgestereo.runtime.queues import LatestValueQueue
from edgestereo.runtime.sources.base import CameraFrame, Source, SourceOptions, StereoFrame
from edgestereo.runtime.sources.pairing import Pairing


class LiveSource(Source):
    """A subclass calls `deliver` from threads that it starts with `newest.start_producer`."""

    live = True

    def __init__(
        self, names: Sequence[str], options: SourceOptions, *, by_timestamp: bool = False
    ) -> None:
        super().__init__(names, options)
        self.pairing = Pairing(options.max_skew_ms, by_timestamp=by_timestamp)
        self.newest = LatestValueQueue[tuple[Sequence[CameraFrame], dict[str, Any]]](lossy=True)
        self.closing, self.damaged = threading.Event(), 0

    def deliver(self, side: int, frame: CameraFrame, **details: Any) -> None:
        """Take an image of camera `side`. `details` are passed on to `make_frame`."""
        if len(self.names) == 1:
            self.pairing.note(side, frame)
            self.newest.put(([frame], details))
        elif frames := self.pairing.add(side, frame):
            self.newest.put((frames, details))

    def read(self) -> StereoFrame | None:
        if (taken := self.newest.take()) is None:
            return None
        frames, details = taken
        return self.make_frame(
            [each.image for each in frames],
            timestamp_ns=frames[0].timestamp_ns,
            captured_s=min(each.captured_s for each in frames),
            skew_ms=self.skew_ms,
            **details,
        )

    @property
    def dropped(self) -> int:
        return self.newest.dropped + self.pairing.dropped + self.damaged

    @property
    def skew_ms(self) -> float:
        return self.pairing.skew_ms

    @property
    def warnings(self) -> list[str]:
        return self.pairing.warnings
