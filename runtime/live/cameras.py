"""Live cameras and streams, each read by a thread that reopens it when it fails."""

import logging
from functools import partial

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size, check_size, size_of
from edgestereo.runtime.live.devices import Device
from edgestereo.runtime.live.live_source import LiveSource
from edgestereo.runtime.live.pairs import Shot, SourceOptions, start_thread

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 5
# V4L2 gives up on a stalled camera after 10 s.
_CLOSE_PATIENCE_S = 12


class CameraSource(LiveSource):
    """A camera that cannot be opened at the start is an error. Later, it is waited for."""

    def __init__(self, sources: list[str], options: SourceOptions) -> None:
        super().__init__(len(sources), options)
        self._devices = [Device(source, options) for source in sources]
        self._faults: list[str | None] = [None for _ in sources]
        self._size: Size | None = options.capture_size
        try:
            for side in range(len(sources)):
                self._deliver(side, self._open(side))
        except BaseException:
            for device in self._devices:
                device.close()
            raise
        self._threads = [
            start_thread("camera", partial(self._follow, side), self._newest)
            for side in range(len(sources))
        ]

    def _open(self, side: int) -> Shot:
        self._devices[side].open()
        return self._read(side)

    def _read(self, side: int) -> Shot:
        device = self._devices[side]
        shot = device.read()
        self._size = self._size or check_size(size_of(shot.image), f"A frame of {device.name}")
        if size_of(shot.image) != self._size:
            raise InputError(
                f"{device.name} sends {size_of(shot.image)} frames, not {self._size}. "
                "Choose a --capture-size that every camera has, or set the camera's own mode."
            )
        return shot

    def _deliver(self, side: int, shot: Shot) -> None:
        if pair := self._pair_up(side, shot):
            self._newest.put(pair)

    def _follow(self, side: int) -> None:
        device, retry_s = self._devices[side], _FIRST_RETRY_S
        try:
            while not self._closing.is_set():
                try:
                    shot = self._open(side) if self._faults[side] else self._read(side)
                except InputError as fault:
                    self._faults[side] = str(fault)
                    device.close()
                    self._closing.wait(retry_s)
                    retry_s = min(2 * retry_s, _LAST_RETRY_S)
                    continue
                if self._faults[side]:
                    log.info("%s is back", device.name)
                self._faults[side], retry_s = None, _FIRST_RETRY_S
                self._deliver(side, shot)
        finally:
            device.close()

    @property
    def problems(self) -> list[str]:
        return [f"{fault} Retrying." for fault in self._faults if fault] or self._pairing.problems

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join(_CLOSE_PATIENCE_S)
