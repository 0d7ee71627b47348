"""What cameras and ROS topics share: shots become pairs, and only the newest pair is kept."""

import threading

from edgestereo.runtime.live.pairing import Pairing
from edgestereo.runtime.live.pairs import Pair, Shot, Slot, Source, SourceOptions, split_shot


class LiveSource(Source):
    live = True

    def __init__(self, cameras: int, options: SourceOptions, *, by_timestamp: bool = False) -> None:
        self._cameras, self._options = cameras, options
        self._pairing = Pairing(options.max_skew_ms, by_timestamp=by_timestamp)
        self._newest: Slot[Pair] = Slot(lossy=True)
        self._closing = threading.Event()

    def _pair_up(self, side: int, shot: Shot) -> Pair | None:
        """None while a shot waits for the other camera's."""
        if self._cameras == 1:
            return split_shot(shot, self._options.layout)
        return self._pairing.add(side, shot)

    def read(self) -> Pair | None:
        return self._newest.take()

    @property
    def dropped(self) -> int:
        return self._newest.dropped + self._pairing.dropped
