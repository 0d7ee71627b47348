"""`edgestereo bench` and `edgestereo bench report`"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from edgestereo.bench.cases import (
    EAGER,
    MATCHERS,
    RAFT_BASELINES,
    STEREO_BM,
    USUAL_SIZES,
    plan_cases,
)
from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.figure import draw_figure
from edgestereo.bench.records import Results, read_results
from edgestereo.bench.regression import find_regressions
from edgestereo.bench.sweep import run_sweep
from edgestereo.bench.tables import (
    Table,
    as_csv,
    as_markdown,
    failed_table,
    failures_by_reason,
    measured_table,
    ratio_headings,
)
from edgestereo.cli.options import PATH, SIZE, FiniteRange, choice, json_option, together
from edgestereo.cli.terminal import print_json, print_table, printable, say
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size
from edgestereo.formats.files import check_writable, refuse_to_overwrite, write_atomically
from edgestereo.runtime.backends.base import Precision
from edgestereo.runtime.backends.registry import BACKENDS

log = logging.getLogger(__name__)

_BRIEF_COLUMNS = ("Iters", "FPS", "p50 ms", "p99 ms", *ratio_headings("SGBM"), "W", "Notes")
_DETAIL_COLUMNS = ("p95 ms", "Network p50 ms", "Drift %", "Start-up s", "Memory MB", "GPU MB")
_SENSOR_COLUMNS = ("J/frame", "GPU MHz", "Power mode")
_OPERATORS_SHOWN = 10

_REFERENCES = (
    *BACKENDS,
    *(f"{name}:{precision}" for name, kind in BACKENDS.items() for precision in kind.precisions),
    EAGER,
    STEREO_BM,
)

_comparison_options = together(
    click.option(
        "--against",
        type=choice(*_REFERENCES),
        multiple=True,
        metavar="BACKEND[:PRECISION]",
        help=f"Add each row's time over its model's on this back end, or over that of {STEREO_BM}; "
        "repeatable.",
    ),
    click.option("--baseline", type=PATH, help="Earlier results. Fail if a case is now worse."),
    click.option(
        "--max-slowdown-percent", type=FiniteRange(0, 10_000), default=15, show_default=True
    ),
)


@click.group("bench", invoke_without_command=True)
@click.option(
    "--model",
    "models",
    multiple=True,
    help=f"A model as for `depth`, or one of {', '.join(RAFT_BASELINES)}. [default: zero-rt, zero]",
)
@click.option("--backend", "backends", type=choice("auto", *BACKENDS, EAGER), multiple=True)
@click.option("--precision", "precisions", type=choice(*get_args(Precision)), multiple=True)
@click.option("--size", "sizes", type=SIZE, multiple=True, help="[default: 1242x375]")
@click.option("--all-sizes", is_flag=True, help=f"{', '.join(map(str, USUAL_SIZES))}.")
@click.option("--iters", "iterations", type=click.IntRange(1, 256), multiple=True)
@click.option("--raft", is_flag=True, help="Add those four, eager and on each back end. Slow.")
@click.option(
    "--duration",
    type=FiniteRange(0, 86_400),
    default=3,
    show_default=True,
    help="Seconds to time each case for. Give some hundreds to heat a board through.",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    default=1,
    help="Repeat the sweep in new processes, and pool it.",
)
@click.option("--data", type=PATH, help="Add accuracy on the sets in this folder.")
@click.option("--profile", is_flag=True, help="Add time by stage and by operator.")
@click.option("--label", help="The device's name in reports. [default: its GPU or CPU]")
@click.option("-o", "--output", type=PATH, help="Save the results, as JSON.")
@_comparison_options
@json_option
@click.pass_context
def command(
    context: click.Context,
    /,
    sizes: tuple[Size, ...],
    all_sizes: bool,
    duration: float,
    rounds: int,
    data: Path | None,
    profile: bool,
    label: str | None,
    output: Path | None,
    against: tuple[str, ...],
    baseline: Path | None,
    max_slowdown_percent: float,
    as_json: bool,
    **axes: Any,
) -> None:
    """Measure speed on this machine, beside OpenCV's SGBM and StereoBM.

    With no options it runs the standard suite. --model, --backend, --precision, --size and
    --iters can be repeated, and every combination is run.
    """
    if context.invoked_subcommand:
        default = click.core.ParameterSource.DEFAULT
        if any(context.get_parameter_source(name) != default for name in context.params):
            raise InputError("Options before `report` would be ignored. Put them after it.")
        return
    earlier = read_results(baseline) if baseline else None
    if output:
        refuse_to_overwrite([baseline] if baseline else [], [output])
        check_writable(output)
    cases = plan_cases(sizes=[*sizes, *(USUAL_SIZES if all_sizes else ())], **axes)
    results = run_sweep(
        cases,
        duration_s=duration,
        rounds=rounds,
        data=data,
        profiled=profile,
        label=label and printable(label),
    )
    if as_json:
        print_json(results.model_dump(mode="json"))
    else:
        _print_results([results], against)
    _warn([results], against)
    asked = [row for row in results.rows if row.case.model not in MATCHERS] or results.rows
    if not any(row.figures for row in asked):
        raise InputError("No model could be run. Mend one of the reasons given with the results.")
    if output:
        write_atomically({output: results.model_dump_json(indent=1).encode() + b"\n"})
        log.info("Wrote %s", output)
    _check([results], earlier, max_slowdown_percent)


@command.command("report")
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=PATH,
    multiple=True,
    help="Also write a .md or .csv table, or a .png, .svg or .pdf figure; repeatable.",
)
@_comparison_options
@json_option
def report(
    files: tuple[Path, ...],
    outputs: tuple[Path, ...],
    against: tuple[str, ...],
    baseline: Path | None,
    max_slowdown_percent: float,
    as_json: bool,
) -> None:
    """Merge and compare the results of any machines."""
    sweeps = [read_results(path) for path in files]
    earlier = read_results(baseline) if baseline else None
    write_atomically({path: _render(sweeps, against, path) for path in outputs})
    for path in outputs:
        log.info("Wrote %s", path)
    if as_json:
        measured, failed = measured_table(sweeps, against), failed_table(sweeps)
        print_json({"rows": measured.rows, "not_run": failed.rows})
    else:
        _print_results(sweeps, against)
    _warn(sweeps, against)
    _check(sweeps, earlier, max_slowdown_percent)


def _render(sweeps: Sequence[Results], against: Sequence[str], path: Path) -> bytes:
    match path.suffix.lower():
        case ".md":
            return as_markdown(sweeps, against).encode()
        case ".csv":
            return as_csv(sweeps, against).encode()
        case ".png" | ".svg" | ".pdf" as suffix:
            return draw_figure(sweeps, suffix[1:])
    raise InputError(f"{path} has an unknown suffix. Use .md, .csv, .png, .svg or .pdf.")


def _check(sweeps: Sequence[Results], earlier: Results | None, max_slowdown_percent: float) -> None:
    if earlier and (regressions := find_regressions(sweeps, earlier, max_slowdown_percent)):
        raise click.ClickException(printable("\n".join(["Worse than the baseline:", *regressions])))


def _warn(sweeps: Sequence[Results], against: Sequence[str]) -> None:
    headings = measured_table(sweeps, against).headings
    for reference in against:
        if ratio_headings(reference)[0] not in headings:
            log.warning("No case ran on %s, so nothing is compared against it.", reference)
    for results in sweeps:
        lines = [
            f"\n  {row.case}: {'; '.join(signs)}"
            for row in results.rows
            if (signs := find_disturbances(results, row))
        ]
        if lines:
            log.warning(
                "The run on %s was disturbed. Stop other work and run it again.%s",
                results.device(None),
                "".join(lines),
            )


def _print_results(sweeps: Sequence[Results], against: Sequence[str]) -> None:
    """The whole table is too wide for a terminal, so it comes by device, in parts."""
    table = measured_table(sweeps, against)
    accuracy = [each for each in table.headings if each.endswith("bad %")]
    for device, size in dict.fromkeys((row["Device"], row["Size"]) for row in table.rows):
        rows = [row for row in table.rows if (row["Device"], row["Size"]) == (device, size)]
        say(f"{device}, at {size}\n")
        for columns in (
            _BRIEF_COLUMNS,
            *map(ratio_headings, against),
            _DETAIL_COLUMNS,
            _SENSOR_COLUMNS,
            accuracy,
        ):
            if filled := [
                each for each in columns if any(row.get(each) is not None for row in rows)
            ]:
                part = Table(["Model", "Back end", "Precision", *filled], rows)
                print_table(None, part.headings, part.texts(), text_columns=3)
                say("")
    for results in sweeps:
        _print_profiles(results)
    for reason, cases in failures_by_reason(sweeps).items():
        say(f"Not run: {'; '.join(cases)}\n  {reason}")


def _print_profiles(results: Results) -> None:
    for row in results.rows:
        if row.figures and (profile := row.figures.profile):
            graph = f": {profile.nodes} nodes, which write {profile.intermediate_mb} MB"
            say(f"{row.case}{graph if profile.nodes else ''}")
            total_ms = sum(profile.stage_ms.values()) or 1
            for heading, times_ms in {
                "Stage": profile.stage_ms,
                "Operator": profile.operator_ms,
            }.items():
                shown = list(times_ms.items())[:_OPERATORS_SHOWN]
                rows = [[name, f"{ms:.2f}", f"{100 * ms / total_ms:.0f}"] for name, ms in shown]
                print_table(None, [heading, "ms", "%"], rows)
                say("")
