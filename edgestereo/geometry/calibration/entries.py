"""Text files of `key = numbers` or `key: numbers` lines, as Middlebury and KITTI write them."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size


class _Entry(NamedTuple):
    line: int
    text: str


class Entries:
    """Keys are lower case. Lines with no key are listed under the empty one."""

    def __init__(self, text: str) -> None:
        self._entries: dict[str, list[_Entry]] = defaultdict(list)
        for number, line in enumerate(text.splitlines(), 1):
            *key, value = re.split("[=:]", line.partition("#")[0], maxsplit=1)
            if key or value.strip():
                self._entries["".join(key).strip().lower()].append(_Entry(number, value.strip()))

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def numbers(self, key: str, count: int) -> Array:
        if key not in self:
            raise CalibrationError(f"It has no {key}. Restore that line from the original file.")
        first, *others = self._entries[key]
        values = _parse(first, key, count)
        for other in others:
            if not np.array_equal(_parse(other, key, count), values):
                raise CalibrationError(
                    f"Lines {first.line} and {other.line} give different values of {key}. Keep one."
                )
        return values

    def number(self, key: str) -> float:
        return float(self.numbers(key, 1)[0])

    def unlabelled_rows(self, count: int) -> list[Array]:
        """Every line that starts with a number; other lines with no key are titles."""
        rows = [each for each in self._entries.get("", []) if re.match(r"[-+.\[\d]", each.text)]
        return [_parse(row, "a row", count) for row in rows]


def _parse(entry: _Entry, key: str, count: int) -> Array:
    try:
        values = [float(word) for word in re.findall(r"[^\s,;\[\]]+", entry.text)]
    except ValueError:
        values = []
    if len(values) != count or not all(map(math.isfinite, values)):
        wanted = "one number" if count == 1 else f"{count} numbers"
        raise CalibrationError(
            f"Line {entry.line} must give {key} as {wanted}, with decimal points and no unit, "
            f"but has {entry.text[:60]!r}. Correct it, or copy the file again."
        )
    return np.array(values)


def frame_size(width: float, height: float) -> Size:
    if width % 1 or height % 1:
        raise CalibrationError(f"The frame size is {width:g}x{height:g}. Give whole pixels.")
    return Size(int(width), int(height))
