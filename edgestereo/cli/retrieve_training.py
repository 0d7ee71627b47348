"""`edgestereo retrieve train` and `edgestereo retrieve eval`"""

from pathlib import Path
from typing import Any, get_args

import click

from edgestereo.cli.options import PATH, choice, json_option
from edgestereo.cli.terminal import print_json, print_table, progress_bars
from edgestereo.cli.training_options import (
    budget_options,
    device_options,
    prepare_process,
    run_training,
    workers_option,
)
from edgestereo.errors import InputError, needs_extra
from edgestereo.formats.files import check_writable, write_atomically
from edgestereo.network.descriptor_spec import Backbone, Method

_data_option = click.option(
    "--data", type=PATH, help="Where the recipe's path starts. [default: its folder]"
)


@click.command("train")
@click.argument("source", metavar="RECIPE")
@click.option("-o", "--output", type=PATH, required=True, help="The run's folder.")
@click.option("--method", type=choice(*get_args(Method)), help="In place of the recipe's.")
@click.option("--backbone", type=choice(*get_args(Backbone)), help="In place of the recipe's.")
@budget_options
@_data_option
@device_options
@workers_option
@json_option
def train(source: str, output: Path, data: Path | None, threads: int | None, **given: Any) -> None:
    """Train a retrieval network to tell clips apart.

    RECIPE is a TOML file, paper or small. Repeat the command to resume a run that stopped.
    """
    prepare_process("Training", threads)
    from edgestereo.network.checkpoint import RetrievalCheckpoint
    from edgestereo.retrieval.recipe import load_recipe
    from edgestereo.retrieval.task import RetrievalTask
    from edgestereo.training.resuming import stored_model

    running = {key: given.pop(key) for key in ("device", "workers", "as_json")}
    recipe = load_recipe(source, **given)
    stored = stored_model(output)
    stereo = stored.network.stereo if isinstance(stored, RetrievalCheckpoint) else None
    task = RetrievalTask(recipe, data or Path(source).parent, stereo)
    run_training(task, recipe, output, **running)


@click.command("eval")
@click.argument("source", metavar="RECIPE")
@click.option(
    "--model",
    "models",
    multiple=True,
    help="A checkpoint, an untrained name such as resnet18-3d, crow or wavelet; repeatable. "
    "[default: the last two, and the recipe's backbone untrained]",
)
@click.option("--seed", type=int, help="As in training, if that had one.")
@click.option("-o", "--output", type=PATH, help="Precision-recall curves: .png, .svg or .pdf.")
@_data_option
@device_options
@json_option
def evaluate(
    source: str,
    models: tuple[str, ...],
    seed: int | None,
    output: Path | None,
    data: Path | None,
    device: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Mean average precision on a recipe's test pairs, and on clips that it never trains on.

    RECIPE is a TOML file, paper, small or as-deployed.
    """
    prepare_process("Scoring", threads)
    with needs_extra("train", "Scoring"):
        from edgestereo.retrieval import evaluation
        from edgestereo.retrieval.recipe import load_recipe
        from edgestereo.retrieval.scores import RECALLS
        from edgestereo.training.ranks import pick_device

    if output:
        if output.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{output} has an unknown suffix. Use .png, .svg or .pdf.")
        check_writable(output)
    recipe = load_recipe(source, seed=seed)
    untrained = (f"{recipe.backbone}-{method}" for method in get_args(Method))
    names = models or (*evaluation.BASELINES, *untrained)
    methods = {name: evaluation.open_method(name, recipe, pick_device(device)) for name in names}
    with progress_bars() as bars:
        results = evaluation.evaluate(recipe, data or Path(source).parent, methods, bars.track)
    if output:
        write_atomically({output: evaluation.draw_curves(results, output.suffix[1:].lower())})
    if as_json:
        splits = {
            s: {n: each._asdict() for n, each in found.items()} for s, found in results.items()
        }
        print_json({"recalls": RECALLS.round(2).tolist(), "splits": splits})
        return
    print_table(
        "Mean average precision",
        ["Model", *(evaluation.SPLITS[split] for split in results)],
        [
            [name, *(f"{found[name].mean_average_precision:.3f}" for found in results.values())]
            for name in methods
        ],
    )
