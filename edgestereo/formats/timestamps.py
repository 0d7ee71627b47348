"""Capture times that are written in file names."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median

_MIN_FRAME_PERIOD_S = 0.002
# Words and a frame counter may come before the time. After it, only a camera's one-digit number
# may: a longer one is a frame counter, and the time is then the start of the whole recording.
_BEFORE, _AFTER = r"(?:.*[\W_])??[a-z]*", r"(?:[\W_]\D*\d?\D*)?"
# Ten digits of seconds cover the years 2001 to 2065. Each three more are a finer unit.
_UNIX_TIME = re.compile(
    _BEFORE + r"(?P<seconds>[12]\d{9})"
    r"(?:_(?P<nanoseconds>\d{9})|(?P<finer>(?:\d{3}){0,3})(?:\.(?P<decimals>\d+))?)" + _AFTER,
    re.ASCII | re.IGNORECASE,
)
_DATE_AND_TIME = re.compile(
    _BEFORE + r"(?P<date>(?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d)[-_T ]?"
    r"(?P<time>\d\d[-_.:]?\d\d[-_.:]?\d\d)"
    r"(?P<fraction>[.,]\d{1,9}|[-_]?(?:\d{3}){1,3})?"
    r"(?P<zone>Z|\+\d\d:?\d\d|-\d\d:\d\d)?" + _AFTER,
    re.ASCII | re.IGNORECASE,
)


def timestamp_ns_from_name(name: str) -> int | None:
    """Return the time in a pair's name or a file's stem, in nanoseconds since 1970.

    It reads Unix times in seconds, milliseconds, microseconds or nanoseconds, such as
    `1305031102.175304` and `1403715273262142976`, and dates with a time of day, such as
    `2024-05-01T12:30:45.25Z` and `20240501_123045_250`. A date with no zone is in local time.

    Returns:
        None for a name that holds no time, such as the frame counter `000123`.
    """
    if match := _UNIX_TIME.fullmatch(name):
        seconds, *parts = match.groups("")
        return _to_ns(int(seconds), "".join(parts))
    if match := _DATE_AND_TIME.fullmatch(name):
        date, time, fraction = (re.sub(r"\D", "", each) for each in match.groups("")[:3])
        zone = (match["zone"] or "").upper()
        try:
            moment = datetime.strptime(date + time + zone, "%Y%m%d%H%M%S" + ("%z" if zone else ""))
        except ValueError:
            return None
        return _to_ns(int(moment.timestamp()), fraction)
    return None


def too_dense_for_frames(times_s: Sequence[float]) -> bool:
    """Return whether these times imply over 500 frames a second, and so are not a camera's."""
    gaps_s = [later - earlier for earlier, later in pairwise(sorted(times_s))]
    return bool(gaps_s) and median(gaps_s) < _MIN_FRAME_PERIOD_S


def _to_ns(seconds: int, decimals: str) -> int:
    return seconds * 10**9 + int(decimals[:9].ljust(9, "0"))
