"""The timestamps and the user's own fields for a folder's pairs, from a CSV labels file."""

import csv
import io
import logging
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from edgestereo.errors import InputError
from edgestereo.formats.files import read_text
from edgestereo.formats.pairs import PairFiles
from edgestereo.formats.records import plain_key
from edgestereo.retrieval.capture_times import MAX_TIMESTAMP_S

log = logging.getLogger(__name__)

_MAX_FIELDS_MB, _LONG_S = 200, 10**6
_NAME, _TIME = "name", "timestamp_s"
_HEADINGS = {plain_key(each): each for each in (_NAME, _TIME)}
# The columns that can give the time, in order of preference, with their steps in a second.
_TIME_UNITS = {_TIME: 1, "timestamp_ms": 10**3, "timestamp_us": 10**6, "timestamp_ns": 10**9}


def _normalise_name(name: str) -> str:
    """Drop the leading zeros of a name such as 000012, as a spreadsheet does."""
    return name.strip().lstrip("0") if name.strip().isdecimal() else name.strip()


class Labels:
    def __init__(self, pairs: Sequence[PairFiles], fields_csv: Path | None) -> None:
        self._rows = _read_rows(fields_csv) if fields_csv else {}
        if fields_csv and (missing := [each.name for each in pairs if self._row(each) is None]):
            if len(missing) == len(pairs):
                raise InputError(
                    f"{fields_csv} has no row for any pair. Name them as {missing[0]}."
                )
            message = "%s has no row for %d of the pairs, such as %s"
            log.warning(message, fields_csv, len(missing), missing[0])

    def _row(self, pair: PairFiles) -> dict[str, str] | None:
        names = map(_normalise_name, (pair.name, pair.left.name, pair.left.stem))
        return next((self._rows[name] for name in names if name in self._rows), None)

    def of(self, pair: PairFiles) -> tuple[float | None, dict[str, str] | None]:
        """Return a pair's time in seconds and its fields. Both are None if it has no row."""
        if (row := self._row(pair)) is None:
            return None, None
        return _time_s(row), {key: value for key, value in row.items() if key != _TIME}


def _read_rows(path: Path) -> dict[str, dict[str, str]]:
    """Read rows by name. The header is the first line with `name`, and shows the delimiter."""
    text = read_text(path, _MAX_FIELDS_MB)
    heading = re.search(r'(?im)^(?:.*([,;\t]))? *"? *name *"? *(?:([,;\t]).*)?\r?$', text)
    if heading is None:
        raise InputError(f"{path} has no column called name. Add a line of headings.")
    reader = csv.reader(
        io.StringIO(text[heading.start() :], newline=""),
        delimiter=heading[1] or heading[2] or ",",
        skipinitialspace=True,
        strict=True,
    )
    rows, above = dict[str, dict[str, str]](), text.count("\n", 0, heading.start())
    try:
        keys = [_HEADINGS.get(plain_key(key), key.strip()) for key in next(reader)]
        if len(set(filter(None, keys))) < len(list(filter(None, keys))):
            raise ValueError("two columns have the same heading")
        for cells in ([cell.strip() for cell in each] for each in reader):
            if any(cells[len(keys) :]):
                raise ValueError("it has more cells than there are headings")
            row = {key: cell for key, cell in zip(keys, cells, strict=False) if key}
            if not any(cells):
                continue
            _time_s(row)
            if rows.setdefault(name := _normalise_name(row.pop(_NAME, "")), row) != row:
                raise ValueError(f"an earlier line is for {name or 0} too")
    except (ValueError, csv.Error) as cause:
        raise InputError(f"Correct line {above + reader.line_num} of {path}: {cause}.") from cause
    return rows


def _time_s(row: dict[str, str]) -> float | None:
    """Return a row's time in seconds. Raise a ValueError for one that is not a plain number."""
    cells = {plain_key(key): cell for key, cell in row.items()}
    for column, steps in _TIME_UNITS.items():
        if not (text := cells.get(plain_key(column))):
            continue
        # A decimal comma, unless it could separate thousands, as in 1,250.
        if re.fullmatch(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?", text):
            text = text.replace(",", ".")
        if not re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d{1,2})?", text):
            raise ValueError(f"{column} is {text[:40]!r}, and must be a plain number, like 12.5")
        time_s = Decimal(text) / steps
        if abs(time_s) > MAX_TIMESTAMP_S:
            raise ValueError(
                f"{column} is {text[:40]}, which is too large for its unit; name the column after "
                "its true unit, as timestamp_ms, timestamp_us or timestamp_ns"
            )
        if time_s > _LONG_S and 10 ** int(Decimal(text).as_tuple().exponent) > steps:
            raise ValueError(
                f"a spreadsheet has rounded {column} to {text}; save it with all its digits"
            )
        return float(time_s)
    return None
