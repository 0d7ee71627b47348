"""The files and warnings that report on benchmark results."""

import logging
from collections.abc import Sequence
from pathlib import Path

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.figure import draw_figure
from edgestereo.bench.ratios import time_ratio
from edgestereo.bench.records import Results, all_timings
from edgestereo.bench.tables import as_csv, as_markdown
from edgestereo.errors import InputError
from edgestereo.formats.files import write_atomically

log = logging.getLogger(__name__)


def save_results(results: Results, path: Path | None) -> None:
    """Write a sweep as JSON, if there is a path. Raise an InputError if none of its models ran."""
    requested = [row for row in results.rows if not row.case.is_opencv] or results.rows
    if not any(row.figures for row in requested):
        raise InputError("No model could be run. Fix one of the reasons given with the results.")
    if path:
        write_atomically({path: results.model_dump_json(indent=1).encode() + b"\n"})
        log.info("Wrote %s", path)


def write_reports(sweeps: Sequence[Results], against: Sequence[str], paths: Sequence[Path]) -> None:
    """Write a table or a figure to each path, in the format that its suffix names."""
    write_atomically({path: _render(sweeps, against, path) for path in paths})
    for path in paths:
        log.info("Wrote %s", path)


def _render(sweeps: Sequence[Results], against: Sequence[str], path: Path) -> bytes:
    suffix = path.suffix.lower()
    if suffix in (".md", ".csv"):
        return (as_markdown if suffix == ".md" else as_csv)(sweeps, against).encode()
    if suffix in (".png", ".svg", ".pdf"):
        return draw_figure(sweeps, suffix[1:])
    raise InputError(f"{path} has an unknown suffix. Use .md, .csv, .png, .svg or .pdf.")


def log_warnings(sweeps: Sequence[Results], against: Sequence[str]) -> None:
    """Warn of references that did not run, and of disturbed timings."""
    for reference in against:
        if not any(time_ratio(each, reference) for each in all_timings(sweeps)):
            log.warning("No case ran on %s, so nothing is compared against it.", reference)
    for results in sweeps:
        signs = {each.case: "; ".join(find_disturbances(each)) for each in results.timings()}
        if lines := "".join(f"\n  {case}: {text}" for case, text in signs.items() if text):
            message = "The run on %s was disturbed. Stop other work and run it again.%s"
            log.warning(message, results.device(None), lines)
