"""The results of any number of machines as one table."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.ratios import Ratio, times_reference, times_sgbm
from edgestereo.bench.records import Figures, Results, Row
from edgestereo.formats.spreadsheet import Cell, encode_csv

TEXT_COLUMNS = ("Device", "Model", "Back end", "Precision", "Size")
_PREFACE = """# Benchmark results

Times are from host to host, or of the network alone. `x SGBM` is relative to the SGBM row of the
same sweep. Where the cases took turns, it is the median of the turns' ratios, and its spread is
their interquartile range. `Iters` counts the first GRU stage's iterations. The times of a row that
is noted as disturbed are not reliable.
"""


class Table(NamedTuple):
    headings: list[str]
    rows: list[dict[str, Cell]]

    def only(self, headings: Sequence[str]) -> "Table":
        return Table([each for each in self.headings if each in headings], self.rows)

    def texts(self) -> list[list[str]]:
        return [[_text(row.get(heading)) for heading in self.headings] for row in self.rows]


def _text(cell: Cell) -> str:
    if cell is None or isinstance(cell, str | int):
        return "" if cell is None else str(cell)
    return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:#.3g}".rstrip(".")


def _settings(row: Row, figures: Figures) -> dict[str, Any]:
    identity = figures.identity
    return {
        "weights": identity.sha256,
        "size": row.case.size,
        "precision": identity.precision,
        "iterations": identity.iterations,
    }


def ratio_headings(reference: str) -> tuple[str, str]:
    return f"x {reference}", f"x {reference} spread %"


def _ratio_cells(reference: str, ratio: Ratio | None) -> dict[str, Cell]:
    median, spread_percent = ratio or (None, None)
    cells = median, None if spread_percent is None else round(spread_percent)
    return dict(zip(ratio_headings(reference), cells, strict=True))


def _cells(results: Results, row: Row, figures: Figures, against: Sequence[str]) -> dict[str, Cell]:
    identity, sensors = figures.identity, figures.sensors
    cells: dict[str, Cell] = {
        "Device": results.device(figures),
        "Model": identity.name,
        "Back end": identity.backend,
        "Precision": identity.precision,
        "Size": str(row.case.size),
        "Iters": identity.iterations,
        "FPS": figures.host.fps,
    }
    for prefix, latency in {"": figures.host, "Network ": figures.network}.items():
        cells |= {f"{prefix}p{n} ms": getattr(latency, f"p{n}_ms") for n in (50, 95, 99)}
    cells |= _ratio_cells("SGBM", times_sgbm(results, row))
    for reference in against:
        cells |= _ratio_cells(reference, times_reference(results, row, reference))
    cells |= {
        "Drift %": round(figures.drift_percent),
        "Start-up s": figures.start_up_s,
        "Memory MB": figures.peak_memory_mb,
        "GPU MB": sensors.gpu_memory_mb,
        "W": sensors.watts,
        "J/frame": figures.joules_per_frame,
        "GPU MHz": sensors.gpu_clock_mhz,
        "Power mode": sensors.power_mode,
    }
    for name, accuracy in figures.accuracy.items():
        cells |= {f"{name} EPE px": accuracy.epe_px, f"{name} bad %": accuracy.bad_percent}
    return cells


def measured_table(sweeps: Sequence[Results], against: Sequence[str] = ()) -> Table:
    """A row is flagged where it differs from the first row of its model, in more than back end.

    Each reference in `against`, as `times_reference` takes it, adds a ratio and its spread.
    """
    rows, first_settings = [], dict[str, dict[str, Any]]()
    for results in sweeps:
        for row in results.rows:
            if (figures := row.figures) is None:
                continue
            settings = _settings(row, figures)
            first = first_settings.setdefault(figures.identity.name, settings)
            differing = [name for name, value in settings.items() if first[name] != value]
            notes = [f"other {', '.join(differing)}"] if differing else []
            notes += ["untrained"] if figures.identity.untrained else []
            notes += ["throttled"] if figures.sensors.throttled else []
            notes += ["disturbed"] if find_disturbances(results, row) else []
            cells = _cells(results, row, figures, against)
            rows.append(cells | {"Notes": "; ".join(notes) or None})
    headings = dict.fromkeys(heading for row in rows for heading in row)
    filled = [each for each in headings if any(row.get(each) is not None for row in rows)]
    return Table(sorted(filled, key=lambda heading: heading == "Notes"), rows)


def failed_table(sweeps: Sequence[Results]) -> Table:
    rows: list[dict[str, Cell]] = [
        {
            "Device": results.device(None),
            "Model": row.case.model,
            "Back end": row.case.backend,
            "Precision": row.case.precision,
            "Size": str(row.case.size),
            "Iters": row.case.iterations,
            "Notes": row.problem,
        }
        for results in sweeps
        for row in results.rows
        if row.figures is None
    ]
    return Table([*TEXT_COLUMNS, "Notes"], rows)


def failures_by_reason(sweeps: Sequence[Results]) -> dict[str, list[str]]:
    cases: dict[str, list[str]] = {}
    for results in sweeps:
        for row in results.rows:
            if row.figures is None:
                cases.setdefault(row.problem or "", []).append(str(row.case))
    return cases


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!@])", r"\\\1", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    rule = ["---" if each in (*TEXT_COLUMNS, "Notes") else "--:" for each in table.headings]
    headings, *rows = ([*map(markdown_text, row)] for row in [table.headings, *table.texts()])
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, rule, *rows])


def as_markdown(sweeps: Sequence[Results], against: Sequence[str] = ()) -> str:
    measured, failed = measured_table(sweeps, against), failed_table(sweeps)
    parts = [_PREFACE, markdown_table(measured)] if measured.rows else []
    return "\n".join(parts + ([f"## Not run\n\n{markdown_table(failed)}"] if failed.rows else []))


def as_csv(sweeps: Sequence[Results], against: Sequence[str] = ()) -> str:
    measured, failed = measured_table(sweeps, against), failed_table(sweeps)
    headings = list(dict.fromkeys(measured.headings + failed.headings))
    return encode_csv(headings, measured.rows + failed.rows)
