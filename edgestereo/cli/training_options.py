"""What the commands that train have in common."""

import datetime
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from edgestereo.cli.options import PATH, SIZE, FiniteRange, backend_option, choice, together
from edgestereo.cli.terminal import counted, print_json, progress_bars, say
from edgestereo.errors import needs_extra
from edgestereo.runtime.backends.base import Precision

if TYPE_CHECKING:
    from edgestereo.training.loop import Progress
    from edgestereo.training.recipe import RunRecipe
    from edgestereo.training.task import TrainingTask

log = logging.getLogger(__name__)

_LOG_EVERY_S = 30

budget_options = together(
    click.option("--steps", type=int, help="A budget in steps, in place of the recipe's."),
    click.option("--minutes", type=float, help="A budget in minutes, in place of the recipe's."),
    click.option("--seed", type=int, help="In place of the recipe's."),
)
device_options = together(
    click.option("--device", type=choice("auto", "cpu", "cuda"), default="auto"),
    click.option(
        "--threads", type=click.IntRange(1, 1024), help="CPU threads. [default: all cores]"
    ),
)
study_options = together(
    click.option("-o", "--output", type=PATH, required=True, help="The study's folder."),
    click.option(
        "--storage",
        metavar="URL",
        envvar="EDGESTEREO_STORAGE",
        help="A database that several machines share. [default: a file in the folder]",
    ),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0),
    click.option("--max-latency-ms", type=FiniteRange(0, min_open=True), help="A hard budget."),
    backend_option(help="For the latency."),
    click.option("--precision", type=choice(*get_args(Precision)), help="For the latency."),
    click.option(
        "--size", type=SIZE, default="1242x375", show_default=True, help="For the latency."
    ),
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(0, 256),
    help="Processes that load samples. [default: none on the CPU, the spare cores for a GPU]",
)


def prepare_process(job: str, threads: int | None) -> None:
    with needs_extra("train", job):
        import skimage  # noqa: F401
        import tensorboard  # noqa: F401

        from edgestereo.training.ranks import is_first_rank
        from edgestereo.training.trainer import tune_process
    tune_process(threads)
    if not is_first_rank():
        logging.getLogger("edgestereo").setLevel(logging.WARNING)


@contextmanager
def training_progress(*, shown: bool = True) -> Iterator[Callable[["Progress"], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    with progress_bars(shown=shown) as bars:
        task, logged_at = bars.add_task("Training", total=1), -float(_LOG_EVERY_S)

        def report(progress: "Progress") -> None:
            nonlocal logged_at
            text = f"Step {progress.steps}, loss {progress.loss:.2f}"
            bars.update(task, completed=progress.share, description=text)
            if bars.disable and time.monotonic() - logged_at >= _LOG_EVERY_S:
                left = datetime.timedelta(seconds=round(progress.seconds_left))
                log.info("%s: %.0f%% done, %s left", text, 100 * progress.share, left)
                logged_at = time.monotonic()

        yield report


def run_lesson(
    task: "TrainingTask",
    recipe: "RunRecipe",
    output: Path,
    device: str,
    workers: int | None,
    as_json: bool,
) -> None:
    """Under `torchrun`, only the first rank speaks."""
    from edgestereo.training.loop import train
    from edgestereo.training.ranks import is_first_rank
    from edgestereo.training.run_folder import MODEL_NAME

    with training_progress(shown=is_first_rank()) as report:
        state = train(task, recipe, output, device=device, workers=workers, report=report)
    if is_first_rank() and as_json:
        figures = {"steps": state.steps, "seconds": state.seconds, "validations": state.validations}
        print_json({"checkpoint": output / MODEL_NAME, **figures})
    elif is_first_rank():
        spent = f"{counted(state.steps, 'step')}, {state.seconds / 60:.1f} minutes"
        say(f"Wrote {output / MODEL_NAME}: {spent}")
