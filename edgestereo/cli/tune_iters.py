"""`edgestereo tune-iters`"""

from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import PATH, json_option
from edgestereo.cli.terminal import print_json, print_table, say
from edgestereo.cli.training_options import (
    device_options,
    prepare_process,
    study_options,
    training_progress,
)
from edgestereo.errors import InputError, needs_extra
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.models.loading import load_model
from edgestereo.network.spec import MAX_ITERATIONS


@click.command("tune-iters")
@click.argument("architecture", required=False)
@click.option("--start-from", metavar="MODEL", help="Train further from these weights.")
@click.option("--trials", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option(
    "--steps", type=click.IntRange(1), default=500, show_default=True, help="Of each short run."
)
@click.option(
    "--max-iters",
    type=click.IntRange(1, MAX_ITERATIONS),
    help="Of each stage. [default: twice the architecture's]",
)
@click.option("--data", type=PATH, help="Score on this folder. [default: procedural scenes]")
@study_options
@device_options
@json_option
def command(
    architecture: str | None,
    start_from: str | None,
    data: Path | None,
    output: Path,
    as_json: bool,
    **given: Any,
) -> None:
    """Choose the GRU iterations of training and of use, from short runs.

    ARCHITECTURE is a preset or a search's best.json. Repeat the command to resume, to add trials,
    or to pick for another --max-latency-ms.
    """
    prepare_process("Tuning", given["threads"])
    with needs_extra("train", "Tuning"):
        from edgestereo.search.iterations import IterationTuning, TuningSettings, pick_counts, text
        from edgestereo.search.latency import plan_timing
        from edgestereo.search.outcome import BEST_NAME
        from edgestereo.search.short_runs import Budget, ShortRuns
        from edgestereo.training.recipe import find_architecture

    model = load_model(start_from) if start_from else None
    spec = find_architecture(architecture).architecture if architecture else model and model.spec
    if not spec:
        raise InputError("There is no network to tune. Give an architecture, or --start-from.")
    settings = TuningSettings(
        architecture=spec,
        weights_sha256=model.card.source_sha256 if model else None,
        budget=Budget(steps=given["steps"]),
        seed=given["seed"],
        max_iterations=given["max_iters"] or min(2 * max(spec.stage_iterations()), MAX_ITERATIONS),
        data=data.resolve().name if data else None,
        timing=plan_timing(spec, given["backend"], given["precision"], given["size"]),
    )
    with training_progress() as report:
        runs = ShortRuns(output / "runs", settings.budget, settings.seed, given["device"], report)
        tuning = IterationTuning(settings, runs, model.checkpoint() if model else None, data)
        # A release may change the network that a bundled name stands for.
        may_differ = {"architecture"} if architecture in BUNDLED_MODELS and not model else set()
        history = tuning.run(given["trials"], output, given["storage"], may_differ)
    best = pick_counts(history, given["max_latency_ms"])
    tuning.write(output, history, best)
    if as_json:
        trials = [each._asdict() for each in history]
        print_json({"best": output / BEST_NAME, "winner": best._asdict(), "trials": trials})
        return
    rows = [
        ["pick" * (each == best), text(each.training), text(each.in_use)]
        + [f"{value:.2f}" for value in (each.latency_ms, each.bad_percent, each.epe_px)]
        for each in sorted(history, key=lambda each: each.latency_ms)
    ]
    print_table(None, ["", "Training", "In use", "ms", "Bad %", "EPE px"], rows)
    say(f"Wrote the history, a plot and the pick. Train it from {output / BEST_NAME}")
