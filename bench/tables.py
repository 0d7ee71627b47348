"""The results of any number of machines as tables: for a terminal, in Markdown and in CSV."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.ratios import time_ratio
from edgestereo.bench.records import Results, Timing, all_timings
from edgestereo.formats.spreadsheet import Cell, encode_csv

_TEXT_COLUMNS = ("Device", "Model", "Back end", "Precision", "Size", "Notes")
_TERMINAL_COLUMNS = (
    ("Iters", "FPS", "p50 ms", "p99 ms", "x SGBM", "x SGBM spread %", "W", "Notes"),
    ("p95 ms", "Network p50 ms", "Drift %", "Start-up s", "Memory MB", "GPU MB"),
    ("J/frame", "GPU MHz", "Power mode"),
)
_PREFACE = """# Benchmark results

Times are from host to host, or of the network alone. `x SGBM` is relative to the SGBM row of the
same sweep. Where the cases took turns, it is the median of the turns' ratios, and its spread is
their interquartile range. `Iters` counts the first GRU stage's iterations. The times of a row that
is noted as disturbed are not reliable.
"""


class Table(NamedTuple):
    headings: Sequence[str]
    rows: list[dict[str, Cell]]

    def without_empty_columns(self) -> "Table":
        filled = {key for row in self.rows for key, cell in row.items() if cell is not None}
        return Table([each for each in self.headings if each in filled], self.rows)

    def texts(self) -> list[list[str]]:
        return [[_format(row.get(heading)) for heading in self.headings] for row in self.rows]


def _format(cell: Cell) -> str:
    if cell is None or isinstance(cell, str | int):
        return "" if cell is None else str(cell)
    return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:#.3g}".rstrip(".")


def ratio_headings(reference: str) -> tuple[str, str]:
    name = "SGBM" if reference == "sgbm" else reference
    return f"x {name}", f"x {name} spread %"


def _cells(timing: Timing, against: Sequence[str]) -> dict[str, Cell]:
    metrics, identity, sensors = timing.metrics, timing.metrics.identity, timing.metrics.sensors
    cells: dict[str, Cell] = {
        "Device": timing.device,
        "Model": identity.name,
        "Back end": identity.backend,
        "Precision": identity.precision,
        "Size": str(timing.case.size),
        "Iters": identity.iterations,
        "FPS": metrics.host.fps,
    }
    for prefix, latency in {"": metrics.host, "Network ": metrics.network}.items():
        cells |= {f"{prefix}p{n} ms": getattr(latency, f"p{n}_ms") for n in (50, 95, 99)}
    for reference in ("sgbm", *against):
        median, spread = time_ratio(timing, reference) or (None, None)
        ratio = median, None if spread is None else round(spread)
        cells.update(zip(ratio_headings(reference), ratio, strict=True))
    cells |= {
        "Drift %": round(metrics.drift_percent),
        "Start-up s": metrics.start_up_s,
        "Memory MB": metrics.peak_memory_mb,
        "GPU MB": sensors.gpu_memory_mb,
        "W": sensors.watts,
        "J/frame": sensors.watts and sensors.watts * metrics.host.mean_ms / 1000,
        "GPU MHz": sensors.gpu_clock_mhz,
        "Power mode": sensors.power_mode,
    }
    for name, accuracy in metrics.accuracy.items():
        cells |= {f"{name} EPE px": accuracy.epe_px, f"{name} bad %": accuracy.bad_percent}
    return cells


def measured_table(sweeps: Sequence[Results], against: Sequence[str] = ()) -> Table:
    """Return a row for each case that ran, with a time ratio for each reference in `against`.

    A row's notes name the settings in which it differs from the first row of its model.
    """
    rows, first_settings = [], dict[str, dict[str, Any]]()
    for timing in all_timings(sweeps):
        identity = timing.metrics.identity
        settings: dict[str, Any] = {"weights": identity.sha256, "size": timing.case.size}
        settings |= {"precision": identity.precision, "iterations": identity.iterations}
        first = first_settings.setdefault(identity.name, settings)
        differing = [name for name, value in settings.items() if first[name] != value]
        notes = [f"other {', '.join(differing)}"] if differing else []
        notes += ["untrained"] if identity.untrained else []
        notes += ["throttled"] if timing.metrics.sensors.throttled else []
        notes += ["disturbed"] if find_disturbances(timing) else []
        rows.append(_cells(timing, against) | {"Notes": "; ".join(notes) or None})
    headings = dict.fromkeys(heading for row in rows for heading in row if heading != "Notes")
    return Table([*headings, "Notes"], rows).without_empty_columns()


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
    return Table(_TEXT_COLUMNS, rows)


def terminal_tables(table: Table, against: Sequence[str]) -> Iterator[tuple[str | None, Table]]:
    """Split the measured table by device and size, and into parts that fit a terminal's width."""
    accuracy = [each for each in table.headings if each.endswith("bad %")]
    main, *details = _TERMINAL_COLUMNS
    for device, size in dict.fromkeys((row["Device"], row["Size"]) for row in table.rows):
        rows = [row for row in table.rows if (row["Device"], row["Size"]) == (device, size)]
        for columns in (main, *map(ratio_headings, against), *details, accuracy):
            if filled := Table(columns, rows).without_empty_columns().headings:
                title = f"{device}, at {size}\n" if columns is main else None
                yield title, Table(["Model", "Back end", "Precision", *filled], rows)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!@])", r"\\\1", " ".join(text.split()))


def _markdown_table(table: Table) -> str:
    rule = ["---" if each in _TEXT_COLUMNS else "--:" for each in table.headings]
    headings, *rows = ([*map(_escape_markdown, row)] for row in [table.headings, *table.texts()])
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, rule, *rows])


def as_markdown(sweeps: Sequence[Results], against: Sequence[str] = ()) -> str:
    measured, failed = measured_table(sweeps, against), failed_table(sweeps)
    parts = [_PREFACE, _markdown_table(measured)] if measured.rows else []
    return "\n".join(parts + ([f"## Not run\n\n{_markdown_table(failed)}"] if failed.rows else []))


def as_csv(sweeps: Sequence[Results], against: Sequence[str] = ()) -> str:
    measured, failed = measured_table(sweeps, against), failed_table(sweeps)
    headings = list(dict.fromkeys([*measured.headings, *failed.headings]))
    return encode_csv(headings, measured.rows + failed.rows)
