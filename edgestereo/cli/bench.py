"""`edgestereo bench` and `edgestereo bench report`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from edgestereo.bench.cases import EAGER, RAFT_BASELINES, USUAL_SIZES, Case, plan_cases
from edgestereo.bench.records import Profile, Results, all_timings, read_results
from edgestereo.bench.regression import find_regressions
from edgestereo.bench.report import log_warnings, save_results, write_reports
from edgestereo.bench.sweep import run_sweep
from edgestereo.bench.tables import failed_table, measured_table, terminal_tables
from edgestereo.cli.options import PATH, SIZE, FiniteRange, choice, json_option, together
from edgestereo.cli.terminal import print_json, print_table, printable, say
from edgestereo.errors import InputError
from edgestereo.formats.files import check_writable, refuse_to_overwrite
from edgestereo.runtime.backends.base import Precision
from edgestereo.runtime.backends.registry import BACKENDS

_PROFILE_ROWS = 10
_REFERENCES = (
    *BACKENDS,
    *(f"{name}:{precision}" for name, kind in BACKENDS.items() for precision in kind.precisions),
    EAGER,
    "stereobm",
)

_comparison_options = together(
    click.option(
        "--against",
        type=choice(*_REFERENCES),
        multiple=True,
        metavar="BACKEND[:PRECISION]",
        help="Add each row's time ratio to its model on this back end, or to stereobm; repeatable.",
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
@click.option("--raft", is_flag=True, help="Add the four RAFT-Stereo networks. Slow.")
@click.option(
    "--duration",
    "duration_s",
    type=FiniteRange(0, 86_400),
    default=3,
    show_default=True,
    help="Seconds to time each case for. A few hundred reveal thermal throttling.",
)
@click.option("--rounds", type=click.IntRange(1, 100), default=1, help="Sweeps to run and pool.")
@click.option("--data", type=PATH, help="Add accuracy on the data sets in this folder.")
@click.option("--profile", is_flag=True, help="Add time by stage and by operator.")
@click.option("--label", help="The device's name in reports. [default: its GPU or CPU]")
@click.option("-o", "--output", type=PATH, help="Save the results, as JSON.")
@_comparison_options
@json_option
@click.pass_context
def command(
    context: click.Context,
    /,
    output: Path | None,
    against: tuple[str, ...],
    baseline: Path | None,
    max_slowdown_percent: float,
    as_json: bool,
    **options: Any,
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
    options["sizes"] += USUAL_SIZES if options.pop("all_sizes") else ()
    options["label"] = options["label"] and printable(options["label"])
    axes = ("models", "backends", "precisions", "sizes", "iterations", "raft")
    cases = plan_cases(**{axis: options.pop(axis) for axis in axes})
    results = run_sweep(cases, **options)
    if as_json:
        print_json(results.model_dump(mode="json"))
    else:
        _print_results([results], against)
    log_warnings([results], against)
    save_results(results, output)
    _fail_on_regression([results], earlier, max_slowdown_percent)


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
    write_reports(sweeps, against, outputs)
    if as_json:
        measured, failed = measured_table(sweeps, against), failed_table(sweeps)
        print_json({"rows": measured.rows, "not_run": failed.rows})
    else:
        _print_results(sweeps, against)
    log_warnings(sweeps, against)
    _fail_on_regression(sweeps, earlier, max_slowdown_percent)


def _fail_on_regression(sweeps: Sequence[Results], earlier: Results | None, limit: float) -> None:
    if earlier and (regressions := find_regressions(sweeps, earlier, limit)):
        raise click.ClickException(printable("\n".join(["Worse than the baseline:", *regressions])))


def _print_results(sweeps: Sequence[Results], against: Sequence[str]) -> None:
    for title, table in terminal_tables(measured_table(sweeps, against), against):
        print_table(title, table.headings, table.texts(), text_columns=3)
        say("")
    for timing in all_timings(sweeps):
        if timing.metrics.profile:
            _print_profile(timing.case, timing.metrics.profile)
    failed = [row for results in sweeps for row in results.rows if row.figures is None]
    for problem in dict.fromkeys(row.problem for row in failed):
        cases = "; ".join(str(row.case) for row in failed if row.problem == problem)
        say(f"Not run: {cases}\n  {problem}")


def _print_profile(case: Case, profile: Profile) -> None:
    graph = f": {profile.nodes} nodes, which write {profile.intermediate_mb} MB"
    say(f"{case}{graph if profile.nodes else ''}")
    total_ms = sum(profile.stage_ms.values()) or 1
    for heading, times_ms in {"Stage": profile.stage_ms, "Operator": profile.operator_ms}.items():
        rows = [[name, f"{ms:.2f}", f"{100 * ms / total_ms:.0f}"] for name, ms in times_ms.items()]
        print_table(None, [heading, "ms", "%"], rows[:_PROFILE_ROWS])
        say("")
