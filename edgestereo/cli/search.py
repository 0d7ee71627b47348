"""`edgestereo search`"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgestereo.cli.options import FiniteRange, choice, json_option
from edgestereo.cli.terminal import print_json, print_table, progress_bars, say
from edgestereo.cli.training_options import (
    device_options,
    prepare_process,
    study_options,
    training_progress,
)
from edgestereo.errors import InputError, needs_extra
from edgestereo.search.space import FAMILIES

if TYPE_CHECKING:
    from edgestereo.search.outcome import Outcome

log = logging.getLogger(__name__)

_PAPER_PARAMETERS = 1_140_000
_LOG_EVERY_TRIALS = 25
_VERIFY_MINUTES = 3


@click.command("search")
@click.option("--trials", type=click.IntRange(1, 10_000), default=500, show_default=True)
@click.option("--family", type=choice(*FAMILIES), default="zero", show_default=True)
@click.option(
    "--objective",
    type=choice("params", "latency"),
    default="params",
    show_default=True,
    help="The cost that the score divides by.",
)
@click.option("--max-params", type=click.IntRange(1), default=_PAPER_PARAMETERS, show_default=True)
@click.option(
    "--inputs",
    default="scenes",
    show_default=True,
    help="The proxies' batch: scenes, noise, or a pair folder.",
)
@click.option("--verify", type=click.IntRange(0), default=0, help="Train the top K briefly.")
@click.option(
    "--verify-spread",
    type=click.IntRange(0),
    default=0,
    help="And this many from all ranks, to test the score.",
)
@click.option(
    "--verify-minutes",
    type=FiniteRange(0, min_open=True),
    help=f"For each of them. [default: {_VERIFY_MINUTES}]",
)
@click.option("--verify-steps", type=click.IntRange(1), help="In place of minutes.")
@study_options
@device_options
@json_option
def command(output: Path, trials: int, inputs: str, as_json: bool, **given: Any) -> None:
    """Find a small network without training, by AZ-NAS proxies and evolution.

    Repeat the command to resume a search, to add trials, or to add a worker.
    """
    prepare_process("A search", given["threads"])
    with needs_extra("train", "A search"):
        from edgestereo.search.latency import plan_timing
        from edgestereo.search.outcome import BEST_NAME, Outcome
        from edgestereo.search.settings import SearchSettings
        from edgestereo.search.short_runs import Budget, ShortRuns
        from edgestereo.search.study import open_search
        from edgestereo.search.verification import choose_for_training, verify

    steps, minutes = given["verify_steps"], given["verify_minutes"]
    if steps and minutes:
        raise InputError("Two budgets were given. Give --verify-steps or --verify-minutes.")
    family, timing = FAMILIES[given["family"]], None
    if given["objective"] == "latency" or given["max_latency_ms"]:
        where = given["backend"], given["precision"], given["size"]
        timing = plan_timing(family.build(family.start), *where)
    pairs = None if inputs in ("scenes", "noise") else Path(inputs)
    stated = {key: given[key] for key in given.keys() & SearchSettings.model_fields.keys()}
    settings = SearchSettings(**stated, inputs="pairs" if pairs else inputs, timing=timing)
    with open_search(settings, output, given["storage"], pairs) as search:
        with progress_bars() as bars:
            task, logged = bars.add_task("Searching", total=trials), -_LOG_EVERY_TRIALS

            def report(scored: int) -> None:
                nonlocal logged
                bars.update(task, completed=scored)
                if bars.disable and scored >= logged + _LOG_EVERY_TRIALS:
                    log.info("%d of %d candidates scored", logged := scored, trials)

            search.run(trials, report)
        (outcome := Outcome(search)).write(output)
        if given["verify"] or given["verify_spread"]:
            counts = given["verify"], given["verify_spread"]
            budget = Budget(steps=steps, minutes=None if steps else minutes or _VERIFY_MINUTES)
            with training_progress() as progress:
                runs = ShortRuns(output / "runs", budget, settings.seed, given["device"], progress)
                verify(search, choose_for_training(search, outcome.ranking, *counts), runs)
            (outcome := Outcome(search)).write(output)
    if as_json:
        print_json(outcome.summary() | {"best": output / BEST_NAME})
    else:
        _summarise(outcome)
        say(f"Wrote the history, a plot and the winner. Train it from {output / BEST_NAME}")


def _summarise(outcome: "Outcome") -> None:
    columns = {
        "trial": ("Trial", "d"),
        "rank": ("Rank", "d"),
        "score": ("Score", ".3f"),
        "parameters": ("Parameters", ",d"),
        "latency_ms": ("ms", ".3g"),
        "bad_percent": ("Bad %", ".2f"),
        "epe_px": ("EPE px", ".2f"),
    }
    shown = {each.number: each for each in [*outcome.trained, *outcome.roles.values()]}
    rows = [outcome.row(each) for each in shown.values()]
    keys = [key for key in columns if any(row.get(key) is not None for row in rows)]
    summary = outcome.summary()
    print_table(
        f"{summary['scored']} candidates were scored, and {summary['over_budget']} over budget.",
        ["", *(columns[key][0] for key in keys)],
        [
            [", ".join(role for role, each in outcome.roles.items() if each.number == row["trial"])]
            + ["" if row.get(key) is None else format(row[key], columns[key][1]) for key in keys]
            for row in rows
        ],
    )
    if found := (summary["verification"] or {}).get("correlations"):
        listed = ", ".join(f"{name.replace('_', ' ')} {rho:+.2f}" for name, rho in found.items())
        say(f"Rank correlation with the bad rate (-1 predicts perfectly): {listed}")
