"""`edgestereo tune-iters`"""

from typing import Any

import click

from edgestereo.cli.options import PATH, json_option
from edgestereo.cli.terminal import print_json, print_table, say
from edgestereo.cli.training_options import prepare_process, study_options, training_progress
from edgestereo.errors import needs_extra
from edgestereo.network.spec import MAX_ITERATIONS


@click.command("tune-iters", context_settings={"show_default": True})
@click.argument("architecture", required=False)
@click.option("--start-from", metavar="MODEL", help="Start each run from these weights.")
@click.option("--trials", type=click.IntRange(1, 10_000), default=20)
@click.option("--steps", type=click.IntRange(1), default=500, help="Training steps of each run.")
@click.option(
    "--max-iters",
    type=click.IntRange(1, MAX_ITERATIONS),
    help="The most iterations of a stage. [default: twice the architecture's]",
)
@click.option("--data", type=PATH, help="Score on this folder. [default: procedural scenes]")
@study_options
@json_option
def command(threads: int | None, as_json: bool, **given: Any) -> None:
    """Choose the GRU iterations for training and for inference, from short training runs.

    ARCHITECTURE is a preset or a search's best.json. Repeat the command to resume, to add trials,
    or to pick for another --max-latency-ms.
    """
    prepare_process("Tuning", threads)
    with needs_extra("train", "Tuning"):
        from edgestereo.search.iterations import format_counts, tune_iterations
        from edgestereo.search.report import BEST_NAME
        from edgestereo.search.settings import StudyOptions

    options = StudyOptions(*map(given.pop, StudyOptions._fields))
    with training_progress() as progress:
        best, history = tune_iterations(options, progress=progress, **given)
    if as_json:
        trials = [each._asdict() for each in history]
        print_json({"best": options.output / BEST_NAME, "winner": best._asdict(), "trials": trials})
        return
    rows = [
        ["pick" * (each == best), format_counts(each.training), format_counts(each.in_use)]
        + [f"{value:.2f}" for value in (each.latency_ms, each.bad_percent, each.epe_px)]
        for each in sorted(history, key=lambda each: each.latency_ms)
    ]
    print_table(None, ["", "Training", "In use", "ms", "Bad %", "EPE px"], rows)
    say(f"Wrote the history, a plot and the pick. Train it from {options.output / BEST_NAME}")
