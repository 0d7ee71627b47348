"""`edgestereo train`"""

from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import PATH, json_option
from edgestereo.cli.training_options import (
    budget_options,
    device_options,
    prepare_process,
    run_training,
    workers_option,
)


@click.command("train")
@click.argument("source", metavar="RECIPE")
@click.option("-o", "--output", type=PATH, required=True, help="The run's folder.")
@budget_options
@click.option("--architecture", help="A preset or a best.json. [default: the recipe's]")
@click.option("--start-from", metavar="MODEL", help="Initial weights: zero, zero-rt or a file.")
@click.option("--data", type=PATH, help="The root of the recipe's paths. [default: its folder]")
@click.option("--validation-data", type=PATH, help="Labelled pairs. [default: the recipe's]")
@device_options
@workers_option
@json_option
def command(
    output: Path, device: str, threads: int | None, workers: int | None, as_json: bool, **given: Any
) -> None:
    """Train a stereo network.

    RECIPE is a TOML file, a search's best.json, or one of zero, zero-rt, gpu, procedural,
    fine-tune, paper-a, paper-b and paper-c. Repeat the command to resume a stopped run.
    """
    prepare_process("Training", threads)
    from edgestereo.training.resuming import open_stereo_task

    if folder := given["validation_data"]:
        given["validation_data"] = str(folder.absolute())
    task = open_stereo_task(folder=output, **given)
    run_training(task, task.recipe, output, device, workers, as_json)
