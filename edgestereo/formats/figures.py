"""Plots, drawn with no window and no global state."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edgestereo.errors import needs_extra


@contextmanager
def drawing(inches: tuple[float, float], file_format: str) -> Iterator[tuple[Any, io.BytesIO]]:
    """A figure, and the file that holds it once the block has ended."""
    with needs_extra("plots", "A figure"):
        import matplotlib
        from matplotlib.figure import Figure
    # A label's dollar signs are text, not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure, content = Figure(figsize=inches, layout="constrained"), io.BytesIO()
        yield figure, content
        figure.savefig(content, format=file_format, dpi=110)
