"""Section 4.1 of the paper: TPE over the iteration counts of training and of use."""

import logging
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from edgestereo.errors import InputError
from edgestereo.formats.cache import scratch_cache
from edgestereo.formats.figures import drawing
from edgestereo.formats.files import write_atomically
from edgestereo.formats.records import Record
from edgestereo.formats.spreadsheet import encode_csv
from edgestereo.network.architecture_file import ArchitectureFile
from edgestereo.network.checkpoint import Checkpoint, load_checkpoint
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search.latency import check_device, measure_latency_ms
from edgestereo.search.outcome import BEST_NAME, HISTORY_NAME, PLOT_NAME
from edgestereo.search.settings import Timing
from edgestereo.search.short_runs import Budget, ShortRuns
from edgestereo.search.storage import open_study
from edgestereo.training.ranks import pick_device
from edgestereo.training.run_folder import MODEL_NAME
from edgestereo.training.validation import ValidationScenes, validate_network

log = logging.getLogger(__name__)

Counts = tuple[int, ...]
# Errors within this share of the lowest count as equal, and the fastest of them wins.
_EQUAL_SHARE = 0.02
_RANDOM_TRIALS, _MAX_TPE_REPEATS, _MAX_REPEATS_IN_A_ROW = 5, 10, 100
_SCENES = 48
_FURTHER_TRAINING = {"learning_rate": 1e-3}


class TuningSettings(Record):
    format_version: Literal[1] = 1
    architecture: ArchitectureSpec
    weights_sha256: str | None
    budget: Budget
    seed: int
    max_iterations: int
    data: str | None  # the folder's name
    timing: Timing


class Tried(NamedTuple):
    trial: int
    training: Counts
    in_use: Counts
    bad_percent: float
    epe_px: float
    latency_ms: float


def _tried(trial: FrozenTrial) -> Tried:
    training, in_use, *figures = trial.user_attrs["tried"]
    return Tried(trial.number, tuple(training), tuple(in_use), *figures)


def pick_counts(history: Sequence[Tried], max_latency_ms: float | None) -> Tried:
    fitting = [each for each in history if each.latency_ms <= (max_latency_ms or each.latency_ms)]
    if not fitting:
        raise InputError(
            f"The fastest counts took {min(each.latency_ms for each in history):.3g} ms. "
            "Repeat the command with a higher --max-latency-ms, or more --trials."
        )
    limit = min(each.bad_percent for each in fitting) * (1 + _EQUAL_SHARE)
    equal = [each for each in fitting if each.bad_percent <= limit]
    return min(equal, key=lambda each: (each.latency_ms, each.bad_percent))


@dataclass
class IterationTuning:
    settings: TuningSettings
    runs: ShortRuns
    start_from: Checkpoint | None = None
    data: Path | None = None

    def run(
        self, trials: int, folder: Path, url: str | None = None, may_differ: Set[str] = frozenset()
    ) -> list[Tried]:
        """A training run serves every count in use, and a timing every count in training."""
        settings, scenes = self.settings, ValidationScenes(_SCENES, self.data)
        with (
            open_study(folder, url, "iterations", settings, ["minimize"] * 2, may_differ) as (
                study,
                stored,
            ),
            scratch_cache(),
        ):
            self.settings = settings = stored
            if len(_history(study)) < trials:
                check_device(self.settings.timing)
            if not study.trials:
                own = settings.architecture.stage_iterations()
                counts = enumerate(min(count, settings.max_iterations) for count in own)
                study.enqueue_trial(
                    {f"{u}{i}": n for i, n in counts for u in ("training", "in_use")}
                )
            repeats = 0
            while len(history := _history(study)) < trials and repeats < _MAX_REPEATS_IN_A_ROW:
                # Seeded anew, a resumed study does not draw its first trials again.
                seed = (settings.seed + len(study.get_trials(deepcopy=False))) % 2**32
                # Among so few choices, TPE can keep proposing what it has tried.
                study.sampler = (
                    RandomSampler(seed)
                    if repeats >= _MAX_TPE_REPEATS
                    else TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
                )
                repeats = 0 if self._try_one(study, history, scenes) else repeats + 1
        return history

    def _try_one(self, study: optuna.Study, history: list[Tried], scenes: ValidationScenes) -> bool:
        spec, trial = self.settings.architecture, study.ask()
        training, in_use = (
            tuple(
                trial.suggest_int(f"{use}{stage}", 1, self.settings.max_iterations)
                for stage in range(len(spec.stages))
            )
            for use in ("training", "in_use")
        )
        if any((each.training, each.in_use) == (training, in_use) for each in history):
            study.tell(trial, state=TrialState.FAIL)
            return False
        log.info("Trying %s iterations in training and %s in use", *map(text, (training, in_use)))
        name, optimizer = text(training), _FURTHER_TRAINING if self.start_from else {}
        changes = {"iterations": training, "optimizer": optimizer, "validation_scenes": 1}
        self.runs.train(name, spec, self.start_from, **changes)
        device = pick_device(self.runs.device)
        network = load_checkpoint(self.runs.folder / name / MODEL_NAME).network.to(device)
        errors = validate_network(network.with_iterations(in_use), scenes, device).figures
        timed = [each.latency_ms for each in history if each.in_use == in_use]
        timing = self.settings.timing
        latency_ms = timed[0] if timed else measure_latency_ms(spec.with_iterations(in_use), timing)
        figures = errors["bad_percent"], errors["epe_px"], latency_ms
        trial.set_user_attr("tried", (training, in_use, *figures))
        study.tell(trial, [errors["bad_percent"], latency_ms])
        return True

    def write(self, folder: Path, history: Sequence[Tried], best: Tried) -> None:
        rows = [
            each._asdict() | {"training": text(each.training), "in_use": text(each.in_use)}
            for each in history
        ]
        found_by = self.settings.model_dump(
            mode="json", exclude={"architecture"}, exclude_none=True
        )
        file = ArchitectureFile(
            found_by={
                "settings": found_by,
                "trials": len(history),
                "winner": rows[history.index(best)],
            },
            training_iterations=best.training,
            architecture=self.settings.architecture.with_iterations(best.in_use),
        )
        write_atomically(
            {
                folder / HISTORY_NAME: encode_csv(Tried._fields, rows).encode(),
                folder / BEST_NAME: file.encode(),
                folder / PLOT_NAME: self._plot(history, best),
            }
        )

    def _plot(self, history: Sequence[Tried], best: Tried) -> bytes:
        timing = self.settings.timing
        with drawing((7, 4.5), "png") as (figure, content):
            axes = figure.subplots()
            for each in history:
                place = each.latency_ms, each.bad_percent
                axes.scatter(*place, color="C3" if each == best else "grey", s=20)
                label = f"{text(each.training)} / {text(each.in_use)}"
                axes.annotate(label, place, xytext=(4, 3), textcoords="offset points", fontsize=7)
            axes.margins(0.1)
            axes.set(
                title="Iterations in training / in use; the pick is red",
                xlabel=f"Latency on {timing.backend} at {timing.size}, ms",
                ylabel=f"Bad pixels after {self.settings.budget}, %",
            )
        return content.getvalue()


def text(counts: Counts) -> str:
    return "+".join(map(str, counts))


def _history(study: optuna.Study) -> list[Tried]:
    return [_tried(each) for each in study.get_trials(False, (TrialState.COMPLETE,))]
