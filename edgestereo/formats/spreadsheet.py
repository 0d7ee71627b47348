"""Tables as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

Cell = str | float | None


def _safe(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
    return cell if cell is None else round(cell, 4)


def encode_csv(headings: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_safe, headings))
    writer.writerows([_safe(row.get(heading)) for heading in headings] for row in rows)
    return text.getvalue()
