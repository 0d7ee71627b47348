"""A whole training run: phases, validation, checkpoints, curves and resuming."""

import logging
import math
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import torch
from torch.utils.tensorboard import SummaryWriter

from edgestereo.errors import InputError, ModelError
from edgestereo.network.checkpoint_file import TrainingStage
from edgestereo.training.batches import Batches
from edgestereo.training.optimizers import learning_rate_at
from edgestereo.training.ranks import Ranks, joined_ranks
from edgestereo.training.recipe import RunRecipe
from edgestereo.training.run_folder import (
    CURVES_NAME,
    MODEL_NAME,
    RunState,
    load_state,
    locked,
    save_state,
)
from edgestereo.training.task import TrainingTask
from edgestereo.training.trainer import Trainer

log = logging.getLogger(__name__)

_CURVE_EVERY_STEPS = 10
_MAX_NON_FINITE_IN_A_ROW = 50
# Reading a loss, or another rank's clock, drains a GPU's queue. So reviews are rarer there.
_CPU_REVIEW_EVERY_STEPS, _GPU_REVIEW_EVERY_STEPS = 1, _CURVE_EVERY_STEPS


@dataclass(frozen=True)
class Progress:
    share: float
    steps: int
    loss: float
    seconds_left: float


def train(
    task: TrainingTask,
    recipe: RunRecipe,
    folder: Path,
    *,
    device: str = "auto",
    workers: int | None = None,
    report: Callable[[Progress], None] = lambda _: None,
) -> RunState:
    """Train until the budget is spent. A folder that holds this recipe's run is resumed."""
    with joined_ranks(device) as ranks, ExitStack() as held:
        for batch in task.batch_sizes:
            ranks.check_divides(batch)

        def open_folder() -> RunState:
            held.enter_context(locked(folder))
            return _resumable_state(recipe, folder) or RunState(
                recipe.model_dump(mode="json"),
                earlier_stages=[stage.model_dump() for stage in task.earlier_stages],
            )

        state = ranks.from_first(open_folder)
        trainer = held.enter_context(closing(Trainer(task, recipe, ranks)))
        if state.trainer:
            trainer.load_state_dict(state.trainer)
        if recipe.progress(state.steps, state.seconds) < 1:
            if state.steps:
                log.info("Resuming at step %d", state.steps)
            log.info("Training on %s in %s", _device_name(ranks), trainer.precision)
        else:
            log.info("This run has finished already.")
        if task.earlier_stages and not state.steps:
            before = ranks.from_first(lambda: task.validate(ranks.device).summary)
            log.info("Before training: validation %s", before)
        curves = None
        if ranks.rank == 0:
            # Points past the checkpoint, which a killed run left, are hidden.
            curves = held.enter_context(
                SummaryWriter(folder / CURVES_NAME, purge_step=state.steps + 1)
            )
        if workers is None:
            spare_cores = max(1, cv2.getNumberOfCPUs() // ranks.count - 1)
            workers = spare_cores if ranks.device.type == "cuda" else 0
        _Run(task, recipe, folder, trainer, state, ranks, curves).finish(workers, report)
    return state


def _device_name(ranks: Ranks) -> str:
    return ranks.device.type if ranks.count == 1 else f"{ranks.count} x {ranks.device.type}"


def _resumable_state(recipe: RunRecipe, folder: Path) -> RunState | None:
    state = load_state(folder)
    if state is not None:
        stored = type(recipe).model_validate(state.recipe)
        if changed := [key for key, value in recipe if getattr(stored, key) != value]:
            raise InputError(
                f"{folder} holds a run with another recipe ({', '.join(changed)} changed). "
                "Repeat that run's command to resume it, or choose another folder."
            )
    return state


def _source_commit() -> str | None:
    """Where the package runs from a checkout of its own."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.check_output(describe, cwd=root, text=True).strip()
    return None


@dataclass
class _Run:
    task: TrainingTask
    recipe: RunRecipe
    folder: Path
    trainer: Trainer
    state: RunState
    ranks: Ranks
    curves: SummaryWriter | None  # the first rank's

    def __post_init__(self) -> None:
        self._commit = _source_commit()
        self._saved_at = self._counted_to = time.monotonic()
        self._non_finite_in_a_row = 0
        self._unread_losses: list[torch.Tensor] = []
        self._loss = math.nan  # the last one read

    @property
    def _share(self) -> float:
        return self.recipe.progress(self.state.steps, self.state.seconds)

    def finish(self, workers: int, report: Callable[[Progress], None]) -> None:
        task, state, first_step = self.task, self.state, self.state.steps
        feeds = [task.feed(phase) for phase in range(task.phase_at(1) + 1)]
        batches = Batches(feeds, self.ranks, workers)
        on_cpu = self.ranks.device.type == "cpu"
        every = _CPU_REVIEW_EVERY_STEPS if on_cpu else _GPU_REVIEW_EVERY_STEPS
        while self._share < 1:
            phase = task.phase_at(self._share)
            stream = batches.stream(phase, state.steps)
            while self._share < 1 and task.phase_at(self._share) == phase:
                before = self._share
                self._unread_losses.append(self.trainer.step(next(stream), before))
                state.steps += 1
                first = state.steps == first_step + 1
                if first or state.steps % every == 0 or self._validation_due(before):
                    self._read_losses()
                    # One clock for all, or the ranks would disagree on the rate and the end.
                    state.seconds = self.ranks.from_first(partial(self._review, before))
                report(Progress(self._share, state.steps, self._loss, self._seconds_left))
        self.ranks.from_first(self._save)

    @property
    def _seconds_left(self) -> float:
        return self.state.seconds * (1 / self._share - 1)

    def _validation_due(self, before: float) -> bool:
        """The last one is due as the budget ends."""
        return int(self._share * self.recipe.validations) > int(before * self.recipe.validations)

    def _read_losses(self) -> None:
        for loss in torch.stack(self._unread_losses).tolist():
            self._non_finite_in_a_row = 0 if math.isfinite(loss) else self._non_finite_in_a_row + 1
            self._loss = loss
        self._unread_losses.clear()

    def _review(self, before: float) -> float:
        recipe, state, now = self.recipe, self.state, time.monotonic()
        state.seconds += now - self._counted_to
        self._counted_to = now
        if self._non_finite_in_a_row >= _MAX_NON_FINITE_IN_A_ROW:
            raise self._diverged()
        if self.curves and state.steps % _CURVE_EVERY_STEPS == 0:
            self.curves.add_scalar("training/loss", self._loss, state.steps)
            rate = learning_rate_at(before, recipe.optimizer)
            self.curves.add_scalar("training/learning rate", rate, state.steps)
        if self._validation_due(before):
            self._validate()
        due = self._share < 1 and now - self._saved_at >= recipe.checkpoint_every_s
        if due and not self._non_finite_in_a_row:
            self._save()
            self._saved_at = now
        return state.seconds

    def _validate(self) -> None:
        steps = self.state.steps
        figures, summary, pictures = self.task.validate(self.ranks.device)
        self.state.validations.append({"steps": steps, **figures})
        log.info("Step %d: validation %s", steps, summary)
        if self.curves:
            for name, value in figures.items():
                self.curves.add_scalar(f"validation/{name}", value, steps)
            for name, picture in pictures.items():
                self.curves.add_image(name, picture, steps, dataformats="HWC")

    def _diverged(self) -> ModelError:
        return ModelError(
            f"Training diverged by step {self.state.steps}; {self.folder} keeps its last sound "
            "checkpoint. Lower the recipe's learning rate, or set its precision to fp32."
        )

    def _save(self) -> None:
        state, tensors = self.state, self.trainer.network.state_dict().values()
        figures = state.validations[-1] if state.validations else {}
        sound = all(each.isfinite().all() for each in tensors)
        if self._non_finite_in_a_row or not sound or not all(map(math.isfinite, figures.values())):
            raise self._diverged()
        stage = TrainingStage(
            recipe={key: value for key, value in state.recipe.items() if key != "architecture"},
            steps=state.steps,
            seconds=round(state.seconds, 1),
            device=f"{_device_name(self.ranks)} {self.trainer.precision}",
            validation_epe_px=figures.get("epe_px"),
            commit=self._commit,
        )
        earlier = tuple(TrainingStage.model_validate(each) for each in state.earlier_stages)
        # The state goes first: a model with no state beside it is never trained over.
        state.trainer = self.trainer.state_dict()
        save_state(self.folder, state)
        self.task.save(self.folder / MODEL_NAME, (*earlier, stage))
