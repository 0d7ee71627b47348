"""Live cameras and streams, each read by a thread that reopens it when it fails."""

import logging
import time
from collections.abc import Sequence
from functools import partial

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size, check_size, size_of
from edgestereo.runtime.sources.base import CameraFrame, SourceOptions
from edgestereo.runtime.sources.devices import is_device, make_device
from edgestereo.runtime.sources.live import LiveSource

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 5
# V4L2 gives up on a stalled camera after 10 s.
_CLOSE_TIMEOUT_S = 12
# Longer than the usual time between two key frames.
_DAMAGED_LIMIT_S, _DAMAGED_PROBLEM_S = 10, 1
_DAMAGED = "The frames of {} are damaged. Check its cable or network, or lower its size or rate."


class CameraSource(LiveSource):
    """A camera that cannot be opened at the start is an error. Later, it is waited for."""

    kind = "camera"

    def __init__(self, names: Sequence[str], options: SourceOptions) -> None:
        super().__init__(names, options)
        views = 2 if len(names) == 1 else 1
        self._devices = [make_device(name, options, views) for name in names]
        self._faults: list[str | None] = [None for _ in names]
        self._damaged_since_s = [0.0 for _ in names]
        self._size: Size | None = options.capture_size
        try:
            for side in range(len(names)):
                self.deliver(side, self._open(side))
        except BaseException:
            for device in self._devices:
                device.close()
            raise
        self._threads = [
            self.newest.start_producer("camera", partial(self._read_until_closed, side))
            for side in range(len(names))
        ]

    @classmethod
    def accepts(cls, name: str) -> bool:
        return is_device(name)

    def _open(self, side: int) -> CameraFrame:
        self._devices[side].open()
        return self._read(side)

    def _read(self, side: int) -> CameraFrame:
        device = self._devices[side]
        deadline_s = time.monotonic() + _DAMAGED_LIMIT_S
        while (frame := device.read()) is None:
            self.damaged += 1
            self._damaged_since_s[side] = self._damaged_since_s[side] or time.monotonic()
            if time.monotonic() > deadline_s:
                raise InputError(_DAMAGED.format(device.name))
        self._damaged_since_s[side] = 0
        self._size = self._size or check_size(size_of(frame.image), f"A frame of {device.name}")
        if size_of(frame.image) != self._size:
            raise InputError(
                f"{device.name} sends {size_of(frame.image)} frames, not {self._size}. "
                "Set the camera to that mode or, for USB and CSI, choose another --capture-size."
            )
        return frame

    def _read_until_closed(self, side: int) -> None:
        device, retry_s = self._devices[side], _FIRST_RETRY_S
        try:
            while not self.closing.is_set():
                try:
                    frame = self._open(side) if self._faults[side] else self._read(side)
                except InputError as fault:
                    self._faults[side] = str(fault)
                    device.close()
                    self.closing.wait(retry_s)
                    retry_s = min(2 * retry_s, _LAST_RETRY_S)
                    continue
                if self._faults[side]:
                    log.info("%s is back", device.name)
                self._faults[side], retry_s = None, _FIRST_RETRY_S
                self.deliver(side, frame)
        finally:
            device.close()

    @property
    def problems(self) -> list[str]:
        faults = [f"{fault} Retrying." for fault in self._faults if fault]
        for device, since_s in zip(self._devices, self._damaged_since_s, strict=True):
            if since_s and time.monotonic() - since_s > _DAMAGED_PROBLEM_S and not faults:
                faults.append(_DAMAGED.format(device.name))
        return faults or self.pairing.problems

    def close(self) -> None:
        self.closing.set()
        for thread in self._threads:
            thread.join(_CLOSE_TIMEOUT_S)
