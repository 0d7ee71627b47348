"""Tables as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

Cell = str | float | None


def _escape(cell: Cell) -> Cell:
    """Round a number, and escape text that a spreadsheet would run as a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
    return cell if cell is None else round(cell, 4)


def encode_csv(headings: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_escape, headings))
    writer.writerows([_escape(row.get(heading)) for heading in headings] for row in rows)
    return text.getvalue()
