"""Video files: one that holds both views, or one for each view."""

import logging
import os
from collections.abc import Generator, Iterator
from itertools import zip_longest
from pathlib import Path

import cv2

from edgestereo.errors import InputError
from edgestereo.formats.arrays import check_size, size_of
from edgestereo.runtime.sources.base import CameraFrame, StereoFrame
from edgestereo.runtime.sources.devices import silence_decoders
from edgestereo.runtime.sources.stored import StoredSource

log = logging.getLogger(__name__)

# A container's count of frames can be an estimate.
_COUNT_SLACK = 0.98


class VideoSource(StoredSource):
    kind = "file"

    @classmethod
    def accepts(cls, name: str) -> bool:
        return os.path.isfile(name)  # noqa: PTH113

    def frames(self) -> Generator[StereoFrame, None, None]:
        videos = [_decode(Path(name)) for name in self.names]
        for count, frames in enumerate(zip_longest(*videos)):
            if ended := [name for name, each in zip(self.names, frames, strict=True) if not each]:
                raise InputError(
                    f"{ended[0]} ends after {count} frames, and the other video goes on. "
                    "Cut both to the same frames."
                )
            images = [each.image for each in frames]
            yield self.make_frame(images, timestamp_ns=frames[0].timestamp_ns)


def _decode(path: Path) -> Iterator[CameraFrame]:
    silence_decoders()
    # An absolute path cannot be taken for one of FFmpeg's protocols.
    capture, count = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG), 0
    try:
        stated = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        while (decoded := capture.read())[0]:
            check_size(size_of(decoded[1]), path)
            count += 1
            timestamp_ns = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
            yield CameraFrame(decoded[1][..., ::-1], 0, timestamp_ns)
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path} is damaged, or is no video that FFmpeg reads. Copy it again.")
    if count < _COUNT_SLACK * stated - 1:
        log.warning("%s ended after %d of its %d frames. It may be cut off.", path, count, stated)
