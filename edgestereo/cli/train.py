"""`edgestereo train`"""

from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import PATH, json_option
from edgestereo.cli.training_options import (
    budget_options,
    device_options,
    prepare_process,
    run_lesson,
    workers_option,
)
from edgestereo.models.loading import load_model


@click.command("train")
@click.argument("source", metavar="RECIPE")
@click.option("-o", "--output", type=PATH, required=True, help="The run's folder.")
@budget_options
@click.option("--architecture", help="A preset or a best.json, in place of the recipe's.")
@click.option(
    "--start-from", metavar="MODEL", help="zero, zero-rt or a checkpoint. [default: the recipe's]"
)
@click.option("--data", type=PATH, help="Where the recipe's paths start. [default: its folder]")
@click.option("--validation-data", type=PATH, help="Pairs with truth. [default: the recipe's]")
@device_options
@workers_option
@json_option
def command(
    source: str,
    output: Path,
    start_from: str | None,
    data: Path | None,
    validation_data: Path | None,
    device: str,
    threads: int | None,
    workers: int | None,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Train a stereo network.

    RECIPE is a TOML file, a search's best.json, or one of zero, zero-rt, gpu, procedural,
    fine-tune, paper-a, paper-b and paper-c. Repeat the command to resume a stopped run.
    """
    prepare_process("Training", threads)
    from edgestereo.network.checkpoint import Checkpoint
    from edgestereo.training.recipe import first_weights
    from edgestereo.training.resuming import recipe_for_run, stored_model
    from edgestereo.training.stereo import StereoTask

    overrides["validation_data"] = validation_data and str(validation_data.absolute())
    recipe = recipe_for_run(source, output, **overrides)
    if not isinstance(first := stored_model(output), Checkpoint):
        start_from = start_from or first_weights(recipe, source)
        first = load_model(start_from).checkpoint() if start_from else None
    task = StereoTask(recipe, start_from=first, data=data or Path(source).parent)
    run_lesson(task, recipe, output, device, workers, as_json)
