"""`edgestereo train`"""

import datetime
import logging
import time
from pathlib import Path

import click

from edgestereo.cli.options import PATH, choice, json_option
from edgestereo.cli.terminal import print_json, progress_bars, say
from edgestereo.errors import needs_extra
from edgestereo.weights import BUNDLED_MODELS, bundled_path

log = logging.getLogger(__name__)

_LOG_EVERY_S = 30


@click.command("train")
@click.argument("source", metavar="RECIPE")
@click.option("-o", "--output", type=PATH, required=True, help="The run's folder.")
@click.option("--steps", type=int, help="A budget in steps, in place of the recipe's.")
@click.option("--minutes", type=float, help="A budget in minutes, in place of the recipe's.")
@click.option("--seed", type=int, help="In place of the recipe's.")
@click.option("--start-from", metavar="MODEL", help="First weights: zero, zero-rt or a checkpoint.")
@click.option("--device", type=choice("auto", "cpu", "cuda"), default="auto")
@click.option("--threads", type=click.IntRange(1, 1024), help="CPU threads. [default: all cores]")
@click.option(
    "--workers",
    type=click.IntRange(0, 256),
    help="Processes that draw scenes. [default: none on the CPU, all cores but one for a GPU]",
)
@json_option
def command(
    source: str,
    output: Path,
    start_from: str | None,
    device: str,
    threads: int | None,
    workers: int | None,
    as_json: bool,
    **overrides: float | None,
) -> None:
    """Train a network on procedural scenes.

    RECIPE is a TOML file, or zero or zero-rt. Repeat the command to resume a run that stopped.
    """
    with needs_extra("train", "Training"):
        import skimage  # noqa: F401

        from edgestereo.training.loop import Progress, train
        from edgestereo.training.recipe import load_recipe
        from edgestereo.training.run_folder import MODEL_NAME
        from edgestereo.training.trainer import tune_process

    recipe = load_recipe(source, **overrides)
    first = None if start_from is None else Path(start_from)
    if start_from in BUNDLED_MODELS:
        first = bundled_path(start_from, ".safetensors")
    tune_process(threads)
    with progress_bars() as bars:
        task, logged_at = bars.add_task("Training", total=1), -float(_LOG_EVERY_S)

        def report(progress: Progress) -> None:
            nonlocal logged_at
            text = f"Step {progress.steps}, loss {progress.loss:.2f}"
            bars.update(task, completed=progress.share, description=text)
            if bars.disable and time.monotonic() - logged_at >= _LOG_EVERY_S:
                left = datetime.timedelta(seconds=round(progress.seconds_left))
                log.info("%s: %.0f%% done, %s left", text, 100 * progress.share, left)
                logged_at = time.monotonic()

        state = train(
            recipe, output, start_from=first, device=device, workers=workers, report=report
        )
    if as_json:
        figures = {"steps": state.steps, "seconds": state.seconds, "validations": state.validations}
        print_json({"checkpoint": output / MODEL_NAME, **figures})
    else:
        say(f"Wrote {output / MODEL_NAME}: {state.steps} steps, {state.seconds / 60:.1f} minutes")
