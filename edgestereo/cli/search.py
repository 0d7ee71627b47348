"""`edgestereo search`"""

from typing import TYPE_CHECKING, Any

import click

from edgestereo.cli.options import FiniteRange, choice, json_option
from edgestereo.cli.terminal import print_json, print_table, say
from edgestereo.cli.training_options import prepare_process, study_options, training_progress
from edgestereo.errors import InputError, needs_extra
from edgestereo.search.space import FAMILIES

if TYPE_CHECKING:
    from edgestereo.search.report import SearchReport

_PAPER_PARAMETERS = 1_140_000
_VERIFY_MINUTES = 3
_COUNT = click.IntRange(0)


@click.command("search", context_settings={"show_default": True})
@click.option("--trials", type=click.IntRange(1, 10_000), default=500)
@click.option("--family", type=choice(*FAMILIES), default="zero")
@click.option(
    "--objective",
    type=choice("params", "latency"),
    default="params",
    help="The cost that the score divides by.",
)
@click.option("--max-params", type=click.IntRange(1), default=_PAPER_PARAMETERS)
@click.option("--inputs", default="scenes", help="Score on scenes, noise, or a pair folder.")
@click.option("--verify", "verify_top", type=_COUNT, default=0, help="Train the top K briefly.")
@click.option("--verify-spread", type=_COUNT, default=0, help="Also train N from all ranks.")
@click.option(
    "--verify-minutes",
    type=FiniteRange(0, min_open=True),
    help=f"Training time for each. [default: {_VERIFY_MINUTES}]",
)
@click.option("--verify-steps", type=click.IntRange(1), help="Steps for each, not minutes.")
@study_options
@json_option
def command(
    threads: int | None,
    verify_minutes: float | None,
    verify_steps: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Search for a small network without training, by AZ-NAS proxies and evolution.

    Repeat the command to resume a search, to add trials, or to add a worker.
    """
    prepare_process("A search", threads)
    with needs_extra("train", "A search"):
        from edgestereo.search.job import run_search
        from edgestereo.search.report import BEST_NAME
        from edgestereo.search.settings import StudyOptions
        from edgestereo.search.short_runs import Budget

    if verify_steps and verify_minutes:
        raise InputError("Two budgets were given. Give --verify-steps or --verify-minutes.")
    minutes = None if verify_steps else verify_minutes or _VERIFY_MINUTES
    budget = Budget(steps=verify_steps, minutes=minutes)
    options = StudyOptions(*map(given.pop, StudyOptions._fields))
    with training_progress() as progress:
        report = run_search(options, budget=budget, progress=progress, **given)
    if as_json:
        print_json(report.summary() | {"best": options.output / BEST_NAME})
    else:
        _print_summary(report)
        say(f"Wrote the history, a plot and the winner. Train it from {options.output / BEST_NAME}")


def _print_summary(report: "SearchReport") -> None:
    columns = {
        "trial": ("Trial", "d"),
        "rank": ("Rank", "d"),
        "score": ("Score", ".3f"),
        "parameters": ("Parameters", ",d"),
        "latency_ms": ("ms", ".3g"),
        "bad_percent": ("Bad %", ".2f"),
        "epe_px": ("EPE px", ".2f"),
    }
    shown = {each.number: each for each in [*report.trained, *report.roles.values()]}
    rows = [report.row(each) for each in shown.values()]
    keys = [key for key in columns if any(row.get(key) is not None for row in rows)]
    summary = report.summary()
    print_table(
        f"{summary['scored']} candidates were scored, and {summary['over_budget']} over budget.",
        ["", *(columns[key][0] for key in keys)],
        [
            [", ".join(role for role, each in report.roles.items() if each.number == row["trial"])]
            + ["" if row.get(key) is None else format(row[key], columns[key][1]) for key in keys]
            for row in rows
        ],
    )
    if found := (summary["verification"] or {}).get("correlations"):
        listed = ", ".join(f"{name.replace('_', ' ')} {rho:+.2f}" for name, rho in found.items())
        say(f"Rank correlation with the bad rate (-1 predicts perfectly): {listed}")
