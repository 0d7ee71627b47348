"""Video files: one that holds both views, or one for each view."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from edgestereo.errors import InputError
from edgestereo.formats.arrays import size_of
from edgestereo.runtime.sources.base import StereoFrame
from edgestereo.runtime.sources.decoding import DecodedFrame, Decoder
from edgestereo.runtime.sources.stored import StoredSource

log = logging.getLogger(__name__)

# A container's count of frames can be an estimate.
_COUNT_SLACK = 0.98
_UNREADABLE = "{} is damaged, or is no video that FFmpeg reads. Copy it again."


class VideoSource(StoredSource):
    """A damaged frame is dropped. Two videos are paired by time, so they stay in step."""

    kind = "file"

    @classmethod
    def accepts(cls, name: str) -> bool:
        return os.path.isfile(name)  # noqa: PTH113

    def frames(self) -> Generator[StereoFrame, None, None]:
        self._damaged = [0 for _ in self.names]
        with ExitStack() as held:
            # An absolute path cannot be taken for one of FFmpeg's protocols.
            decoders = [
                held.enter_context(closing(Decoder(str(Path(n).absolute()), _UNREADABLE.format(n))))
                for n in self.names
            ]
            videos = [self._sound_frames(side, each) for side, each in enumerate(decoders)]
            for frames in self._in_step(videos, min(each.period_s for each in decoders) / 2):
                images, timestamp_ns = [each.image for each in frames], 1e9 * frames[0].time_s
                yield self.make_frame(images, timestamp_ns=round(timestamp_ns))

    @property
    def dropped(self) -> int:
        return max(self._damaged)

    def _sound_frames(self, side: int, decoder: Decoder) -> Iterator[DecodedFrame]:
        name, size, count = self.names[side], None, 0
        for frame in decoder.frames():
            count += 1
            if frame is None and len(self.names) > 1 and not decoder.has_times:
                raise InputError(
                    f"{name} is damaged at frame {count}, and has no timestamps to pair the rest "
                    "by. Cut both videos there, or record into a container such as MP4."
                )
            if frame is None:
                if not any(self._damaged):
                    log.warning("%s has damaged frames. They are left out.", name)
                self._damaged[side] += 1
            elif size_of(frame.image) == (size := size or size_of(frame.image)):
                yield frame
            else:
                raise InputError(
                    f"{name} changes from {size} to {size_of(frame.image)} at frame {count}, and "
                    "one calibration cannot hold for both. Cut the video there."
                )
        if size is None:
            raise InputError(_UNREADABLE.format(name))
        if count < _COUNT_SLACK * decoder.stated_frames - 1:
            log.warning("%s ends after %d of %d frames.", name, count, decoder.stated_frames)

    def _in_step(
        self, videos: list[Iterator[DecodedFrame]], tolerance_s: float
    ) -> Iterator[Sequence[DecodedFrame]]:
        heads, count = [next(each, None) for each in videos], 0
        while len(frames := [each for each in heads if each]) == len(videos):
            latest_s = max(each.time_s for each in frames)
            behind = [latest_s - each.time_s >= tolerance_s for each in frames]
            if not any(behind):
                count += 1
                yield frames
            for side, video in enumerate(videos):
                if behind[side] or not any(behind):
                    heads[side] = next(video, None)
        if frames and not (count and self._damaged[heads.index(None)]):
            raise InputError(
                f"{self.names[heads.index(None)]} ends after {count} frames, and the other video "
                "goes on. Check that neither has lost frames, and cut both to the same ones."
            )
