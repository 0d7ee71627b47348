"""A whole training run: phases, validation, checkpoints and resuming."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import torch

from edgestereo.errors import InputError, ModelError
from edgestereo.network.checkpoint import (
    Checkpoint,
    TrainingStage,
    load_checkpoint,
    save_checkpoint,
)
from edgestereo.network.model import StereoNetwork
from edgestereo.training.batches import stream_batches
from edgestereo.training.recipe import Recipe
from edgestereo.training.run_folder import MODEL_NAME, RunState, load_state, locked, save_state
from edgestereo.training.trainer import VALIDATION_BAD_PX, Trainer, pick_device

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    share: float
    steps: int
    loss: float
    seconds_left: float


def train(
    recipe: Recipe,
    folder: Path,
    *,
    start_from: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    report: Callable[[Progress], None] = lambda _: None,
) -> RunState:
    """Train until the budget is spent. A folder that holds this recipe's run is resumed."""
    chosen_device = pick_device(device)
    if workers is None:
        workers = cv2.getNumberOfCPUs() - 1 if chosen_device.type == "cuda" else 0
    first = _first_checkpoint(recipe, start_from)
    with locked(folder):
        state = _resumable_state(recipe, folder) or RunState(
            recipe.model_dump(mode="json"),
            earlier_stages=[stage.model_dump() for stage in first.training],
        )
        trainer = Trainer(first.network, recipe, chosen_device)
        if state.trainer:
            trainer.load_state_dict(state.trainer)
            log.info("Resuming at step %d", state.steps)
        log.info("Training on %s in %s", chosen_device.type, trainer.precision)
        _Run(recipe, folder, trainer, state).finish(workers, report)
    return state


def _first_checkpoint(recipe: Recipe, start_from: Path | None) -> Checkpoint:
    if start_from is None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            return Checkpoint(StereoNetwork(recipe.architecture))
    checkpoint = load_checkpoint(start_from)
    if checkpoint.network.spec != recipe.architecture:
        raise InputError(
            f"{start_from} has another architecture than the recipe. Use the recipe that made it."
        )
    return checkpoint


def _resumable_state(recipe: Recipe, folder: Path) -> RunState | None:
    state = load_state(folder)
    if state is not None:
        stored = Recipe.model_validate(state.recipe)
        if changed := [key for key, value in recipe if getattr(stored, key) != value]:
            raise InputError(
                f"{folder} holds a run with another recipe ({', '.join(changed)} changed). "
                "Repeat that run's command to resume it, or choose another folder."
            )
    return state


class _Run:
    def __init__(self, recipe: Recipe, folder: Path, trainer: Trainer, state: RunState) -> None:
        self._recipe, self._folder, self._trainer, self._state = recipe, folder, trainer, state

    @property
    def _share(self) -> float:
        return min(1.0, self._recipe.progress(self._state.steps, self._state.seconds))

    def finish(self, workers: int, report: Callable[[Progress], None]) -> None:
        recipe, state = self._recipe, self._state
        saved_at = counted_to = time.monotonic()
        while self._share < 1:
            phase = recipe.phase_at(self._share)
            batches = stream_batches(phase, recipe.seed, state.steps, workers)
            while self._share < 1 and recipe.phase_at(self._share) is phase:
                before = self._share
                loss = self._trainer.step(next(batches), before)
                now = time.monotonic()
                state.steps, state.seconds = state.steps + 1, state.seconds + now - counted_to
                counted_to = now
                if int(self._share * recipe.validations) > int(before * recipe.validations):
                    self._validate()
                if self._share < 1 and now - saved_at >= recipe.checkpoint_every_s:
                    self._save()
                    saved_at = now
                seconds_left = state.seconds * (1 / self._share - 1)
                report(Progress(self._share, state.steps, loss, seconds_left))
        self._save()

    def _validate(self) -> None:
        errors, state = self._trainer.validate(), self._state
        state.validations.append(
            {"steps": state.steps, "epe_px": errors.epe_px, "bad_percent": errors.bad_percent}
        )
        log.info(
            "Step %d: validation EPE %.2f px, %.1f%% off by more than %g px",
            *(state.steps, errors.epe_px, errors.bad_percent, VALIDATION_BAD_PX),
        )

    def _save(self) -> None:
        state, network = self._state, self._trainer.network
        if not all(each.isfinite().all() for each in network.state_dict().values()):
            raise ModelError(
                f"Training diverged by step {state.steps}; {self._folder} keeps its last sound "
                "checkpoint. Lower the recipe's learning rate, or set its precision to fp32."
            )
        stage = TrainingStage(
            recipe={key: value for key, value in state.recipe.items() if key != "architecture"},
            steps=state.steps,
            seconds=round(state.seconds, 1),
            device=f"{self._trainer.device.type} {self._trainer.precision}",
            validation_epe_px=state.validations[-1]["epe_px"] if state.validations else None,
        )
        earlier = tuple(TrainingStage.model_validate(each) for each in state.earlier_stages)
        # The state goes first: a model with no state beside it is never trained over.
        state.trainer = self._trainer.state_dict()
        save_state(self._folder, state)
        save_checkpoint(self._folder / MODEL_NAME, Checkpoint(network, (*earlier, stage)))
