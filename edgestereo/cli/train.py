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
from edgestereo.export.opening import open_model


@click.command("train")
@click.argument("source", metavar="RECIPE")
@click.option("-o", "--output", type=PATH, required=True, help="The run's folder.")
@budget_options
@click.option("--architecture", help="A preset or a best.json, in place of the recipe's.")
@click.option("--start-from", metavar="MODEL", help="First weights: zero, zero-rt or a checkpoint.")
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

    RECIPE is a TOML file, a search's best.json, or one of zero, zero-second, zero-rt, longer,
    two-cores, wide-crops, procedural, fine-tune, paper-a, paper-b and paper-c. Repeat the command
    to resume a stopped run.
    """
    prepare_process("Training", threads)
    from edgestereo.training.recipe import load_recipe
    from edgestereo.training.stereo import StereoLesson

    overrides["validation_data"] = validation_data and str(validation_data.absolute())
    recipe = load_recipe(source, **overrides)
    first = open_model(start_from).checkpoint() if start_from else None
    lesson = StereoLesson(recipe, start_from=first, data=data or Path(source).parent)
    run_lesson(lesson, recipe, output, device, workers, as_json)
