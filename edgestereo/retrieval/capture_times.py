"""When a pair was captured. A file's modification time is never used, since a copy resets it."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import PIL.Image

from edgestereo.errors import InputError
from edgestereo.formats.pairs import PairFiles
from edgestereo.formats.recording import TIMESTAMPS_NAME, read_timestamps
from edgestereo.formats.timestamps import timestamp_ns_from_name, too_dense_for_frames

# The year 2286. A greater number is in a smaller unit than seconds.
MAX_TIMESTAMP_S = 10**10
# DateTimeOriginal, SubSecTimeOriginal and OffsetTimeOriginal. DateTime is that of the last edit.
_EXIF_IFD, _EXIF_TAGS = 0x8769, (0x9003, 0x9291, 0x9011)


def check_timestamp(timestamp_s: float) -> float:
    if not math.isfinite(timestamp_s):
        raise InputError(f"The timestamp is {timestamp_s}. Give a number of seconds.")
    if abs(timestamp_s) > MAX_TIMESTAMP_S:
        raise InputError(
            f"The timestamp {timestamp_s:.0f} is too large for seconds. Convert it from "
            "milliseconds, microseconds or nanoseconds."
        )
    return float(timestamp_s)


def names_hold_times(pairs: Sequence[PairFiles]) -> bool:
    """False where a counter follows a start time: `20240501_123045_007` is then not 7 ms later."""
    times_ns = (timestamp_ns_from_name(pair.left.stem) for pair in pairs)
    return not too_dense_for_frames([each / 1e9 for each in times_ns if each is not None])


def capture_time_s(left: Path, *, use_name: bool = True) -> float | None:
    """Return a left view's time from its recording, its name or its EXIF data, or else None."""
    timestamp_ns = _recorded_ns(left)
    if timestamp_ns is None and use_name:
        timestamp_ns = timestamp_ns_from_name(left.stem)
    if timestamp_ns is None:
        timestamp_ns = _exif_ns(left)
    return None if timestamp_ns is None else timestamp_ns / 10**9


def _recorded_ns(left: Path) -> int | None:
    folder = left.absolute().parent.parent
    try:
        status = (folder / TIMESTAMPS_NAME).stat()
    except OSError:
        return None
    return _read_recording(folder, status.st_size, status.st_mtime_ns).get(left.stem)


@lru_cache(2)
def _read_recording(folder: Path, *_version: int) -> dict[str, int]:
    return read_timestamps(folder)


def _exif_ns(path: Path) -> int | None:
    # A damaged file is reported when its pixels are read.
    with (
        suppress(OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        with PIL.Image.open(path) as image:
            # Pillow would decode a whole PNG to look for EXIF data after its pixels.
            if image.format == "PNG" and "exif" not in image.info:
                return None
            tags = image.getexif().get_ifd(_EXIF_IFD)
        moment, fraction, zone = (str(tags.get(tag, "")).strip("\0 :") for tag in _EXIF_TAGS)
        return timestamp_ns_from_name(f"{moment.replace(':', '-')}.{fraction or 0}{zone}")
    return None
