"""Decoding video files and network streams with FFmpeg, through PyAV.

OpenCV's reader would hide two faults: it fills in a damaged frame, and it stretches the frames of
a stream whose size changes.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, Size, check_size

# AVI has no timestamps. Read in order, a frame whose header is damaged would vanish uncounted.
_READ_BY_INDEX = {"fflags": "+sortdts"}


class DecodedFrame(NamedTuple):
    image: Array  # (H, W, 3) uint8 RGB
    time_s: float  # since the video's start


class Decoder:
    """The first video stream of a file or a URL.

    Args:
        failure: The message of the InputError for a target that cannot be opened or read.
            FFmpeg's own message is never shown, since it holds the URL with its password.
        timeouts_s: For opening and for reading, of a live stream.
    """

    def __init__(
        self, target: str, failure: str, timeouts_s: tuple[float, float] | None = None
    ) -> None:
        import av

        self._errors, self._failure = av.FFmpegError, failure
        try:
            self._container: Any = av.open(
                target,
                options={"rtsp_flags": "prefer_tcp"} | ({} if timeouts_s else _READ_BY_INDEX),
                timeout=timeouts_s,
                metadata_errors="ignore",
            )
        except av.FFmpegError:
            raise InputError(failure) from None
        if not self._container.streams.video or not self._container.streams.video[0].codec_context:
            self.close()
            raise InputError(failure)
        self._stream = stream = self._container.streams.video[0]
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        # Threads that work on whole frames would each hold one frame back.
        stream.thread_type = "SLICE"
        self.stated_frames: int = stream.frames
        no_timestamps: Any = av.format.Flags.no_timestamps
        self.has_times = not self._container.format.flags & no_timestamps.value
        self.period_s = 1 / float(stream.guessed_rate or 25)

    def frames(self) -> Iterator[DecodedFrame | None]:
        """Yield each frame, or None for one that is damaged or builds on a damaged one."""
        damaged, damaged_pts, time_s = False, -math.inf, -self.period_s
        start_s = float((self._stream.start_time or 0) * (self._stream.time_base or 0))
        try:
            for packet in self._container.demux(self._stream):
                try:
                    decoded = None if packet.is_corrupt else packet.decode()
                except self._errors:
                    decoded = None
                if decoded is None:
                    damaged, damaged_pts = True, packet.pts or damaged_pts
                    time_s += self.period_s
                    yield None
                for frame in decoded or ():
                    # Frames leave the decoder late, so this key frame may be older than the damage.
                    renews = frame.key_frame and (frame.pts is None or frame.pts > damaged_pts)
                    damaged = frame.is_corrupt or (damaged and not renews)
                    time_s = time_s + self.period_s if frame.time is None else frame.time - start_s
                    yield None if damaged else DecodedFrame(_upright_rgb(frame), time_s)
        except self._errors:
            raise InputError(self._failure) from None

    def close(self) -> None:
        self._container.close()


def _upright_rgb(frame: Any) -> Array:
    check_size(Size(frame.width, frame.height), "A frame of the video")
    image: Array = frame.to_ndarray(format="rgb24")
    return np.rot90(image, round(frame.rotation / 90))
