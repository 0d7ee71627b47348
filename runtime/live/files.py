"""Videos and pair folders, of which no frame is lost."""

import logging
import time
from collections.abc import Generator, Iterator
from itertools import chain, zip_longest
from pathlib import Path

import cv2

from edgestereo.errors import InputError
from edgestereo.formats.arrays import check_size, size_of
from edgestereo.formats.images import IMAGE_SUFFIXES, read_image
from edgestereo.formats.pairs import find_pairs, survey_pairs
from edgestereo.formats.recording import read_timestamps
from edgestereo.runtime.live.devices import quieten_libraries
from edgestereo.runtime.live.pairs import POLL_S, Pair, Shot, Source, SourceOptions, split_shot

log = logging.getLogger(__name__)

# A container's count of frames can be an estimate.
_COUNT_SLACK = 0.98


class FileSource(Source):
    live = False

    def __init__(self, paths: list[Path], options: SourceOptions) -> None:
        if options.capture_size or options.pixel_format:
            raise InputError("A file has no --capture-size or --pixel-format. Use --size instead.")
        self._period_s, self._due_s = 1 / options.fps if options.fps else 0, 0.0
        if paths[0].is_dir():
            self._pairs = self._from_folders(paths)
        elif len(paths) == 1:
            self._pairs = (split_shot(shot, options.layout) for shot in _shots(paths[0]))
        else:
            self._pairs = _in_step(*paths)
        self._all = chain([next(self._pairs)], self._pairs)

    def _from_folders(self, paths: list[Path]) -> Generator[Pair, None, None]:
        pairs, timestamps_ns = find_pairs(*paths), read_timestamps(paths[0])
        if pairs[0].read()[0].dtype.itemsize > 1:
            self.bit_depth = survey_pairs(pairs)
        for pair in pairs:
            yield Pair(*pair.read(), 0, timestamps_ns.get(pair.name, time.time_ns()))

    def read(self) -> Pair | None:
        if (wait_s := self._due_s - time.monotonic()) > 0:
            time.sleep(min(wait_s, POLL_S))
            if wait_s > POLL_S:
                return None
        now_s = time.monotonic()
        self._due_s = max(self._due_s, now_s - self._period_s) + self._period_s
        if (pair := next(self._all, None)) is None:
            raise EOFError
        return pair._replace(captured_s=now_s)

    def close(self) -> None:
        self._pairs.close()


def _shots(path: Path) -> Iterator[Shot]:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        yield Shot(read_image(path), 0, time.time_ns())
        return
    quieten_libraries()
    # An absolute path cannot be taken for one of FFmpeg's protocols.
    capture, count = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG), 0
    try:
        stated = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        while (decoded := capture.read())[0]:
            check_size(size_of(decoded[1]), path)
            count += 1
            yield Shot(decoded[1][..., ::-1], 0, round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6))
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path} is damaged, or is no video that FFmpeg reads. Copy it again.")
    if count < _COUNT_SLACK * stated - 1:
        log.warning("%s ended after %d of its %d frames. It may be cut off.", path, count, stated)


def _in_step(left_path: Path, right_path: Path) -> Generator[Pair, None, None]:
    for count, (left, right) in enumerate(zip_longest(_shots(left_path), _shots(right_path))):
        if left is None or right is None:
            raise InputError(
                f"{left_path if left is None else right_path} ends after {count} frames, and the "
                "other video goes on. Cut both to the same frames."
            )
        yield Pair(left.image, right.image, 0, left.timestamp_ns)
