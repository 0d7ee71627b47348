"""Tuning the GRU iterations of training and of inference with TPE (the paper's Section 4.1)."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from edgestereo.errors import InputError
from edgestereo.formats.cache import scratch_cache
from edgestereo.formats.figures import drawing
from edgestereo.formats.records import Record
from edgestereo.formats.spreadsheet import encode_csv
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.models.loading import load_model
from edgestereo.network.architecture_file import ArchitectureFile
from edgestereo.network.checkpoint import Checkpoint
from edgestereo.network.spec import MAX_ITERATIONS, ArchitectureSpec
from edgestereo.search.latency import check_device, measure_latency_ms, plan_timing
from edgestereo.search.report import write_results
from edgestereo.search.settings import StudyOptions, Timing
from edgestereo.search.short_runs import Budget, ShortRuns
from edgestereo.search.storage import open_study
from edgestereo.training.loop import Progress
from edgestereo.training.ranks import pick_device
from edgestereo.training.recipe import find_architecture
from edgestereo.training.validation import ValidationSet, validate_network

log = logging.getLogger(__name__)

# Bad rates within this fraction of the lowest count as equal, and the fastest of them wins.
_TOLERANCE = 0.02
_RANDOM_TRIALS, _MAX_TPE_REPEATS, _MAX_REPEATS_IN_A_ROW = 5, 10, 100
_SCENES = 48
_USES = ("training", "in_use")


class TuningSettings(Record):
    format_version: Literal[1] = 1
    architecture: ArchitectureSpec
    weights_sha256: str | None
    budget: Budget
    seed: int
    max_iterations: int
    data: str | None  # the folder's name
    timing: Timing


class IterationTrial(NamedTuple):
    trial: int
    training: Sequence[int]  # each stage's count
    in_use: Sequence[int]
    bad_percent: float
    epe_px: float
    latency_ms: float


def format_counts(counts: Sequence[int]) -> str:
    return "+".join(map(str, counts))


def tune_iterations(
    options: StudyOptions,
    *,
    architecture: str | None,
    start_from: str | None,
    trials: int,
    steps: int,
    max_iters: int | None,
    data: Path | None,
    progress: Callable[[Progress], None],
) -> tuple[IterationTrial, list[IterationTrial]]:
    """Try up to `trials` iteration counts, write the results, and return the pick and all trials.

    Each count in training costs a run of `steps`, which is scored on `data` or procedural scenes.
    """
    model = load_model(start_from) if start_from else None
    spec = find_architecture(architecture).architecture if architecture else model and model.spec
    if not spec:
        raise InputError("There is no network to tune. Give an architecture, or --start-from.")
    wanted = TuningSettings(
        architecture=spec,
        weights_sha256=model.card.source_sha256 if model else None,
        budget=Budget(steps=steps),
        seed=options.seed,
        max_iterations=max_iters or min(2 * max(spec.stage_iterations()), MAX_ITERATIONS),
        data=data.resolve().name if data else None,
        timing=plan_timing(spec, options),
    )
    runs, scenes = ShortRuns(options, wanted.budget, progress), ValidationSet(_SCENES, data)
    initial = model.checkpoint() if model else None
    # A release may change the network that a bundled name stands for.
    keep_stored = ["architecture"] if architecture in BUNDLED_MODELS and not model else []
    opened = open_study(options, "iterations", wanted, ["minimize"] * 2, keep_stored)
    with opened as (study, settings), scratch_cache():
        history = _Tuner(study, settings, runs, initial, scenes).run(trials)
    best = pick_trial(history, options.max_latency_ms)
    _write(options.output, settings, history, best)
    return best, history


def pick_trial(history: Sequence[IterationTrial], max_latency_ms: float | None) -> IterationTrial:
    """Return the fastest trial within the limit whose bad rate is near the lowest."""
    allowed = [each for each in history if each.latency_ms <= (max_latency_ms or each.latency_ms)]
    if not allowed:
        raise InputError(
            f"The fastest counts took {min(each.latency_ms for each in history):.3g} ms. "
            "Repeat the command with a higher --max-latency-ms, or more --trials."
        )
    limit = min(each.bad_percent for each in allowed) * (1 + _TOLERANCE)
    equal = [each for each in allowed if each.bad_percent <= limit]
    return min(equal, key=lambda each: (each.latency_ms, each.bad_percent))


class _Tuner(NamedTuple):
    study: optuna.Study
    settings: TuningSettings
    runs: ShortRuns
    start_from: Checkpoint | None
    scenes: ValidationSet

    def history(self) -> list[IterationTrial]:
        complete = self.study.get_trials(False, (TrialState.COMPLETE,))
        return [IterationTrial(each.number, *each.user_attrs["tried"]) for each in complete]

    def run(self, trials: int) -> list[IterationTrial]:
        study, settings, repeats = self.study, self.settings, 0
        if not study.trials:
            own, most = enumerate(settings.architecture.stage_iterations()), settings.max_iterations
            study.enqueue_trial({f"{use}{i}": min(n, most) for i, n in own for use in _USES})
        while len(history := self.history()) < trials and repeats < _MAX_REPEATS_IN_A_ROW:
            check_device(settings.timing)
            # A new seed for each trial keeps a resumed study from repeating its first ones.
            seed = (settings.seed + len(study.get_trials(deepcopy=False))) % 2**32
            # Among so few choices, TPE can keep proposing what it has tried.
            tpe = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            study.sampler = tpe if repeats < _MAX_TPE_REPEATS else RandomSampler(seed)
            repeats = 0 if self._run_trial(history) else repeats + 1
        return history

    def _run_trial(self, history: list[IterationTrial]) -> bool:
        """Score one proposal, reusing earlier runs and timings. Return False for a repeat."""
        settings, spec, trial = self.settings, self.settings.architecture, self.study.ask()
        stages, most = range(len(spec.stages)), settings.max_iterations
        training, in_use = ([trial.suggest_int(f"{u}{i}", 1, most) for i in stages] for u in _USES)
        if any((each.training, each.in_use) == (training, in_use) for each in history):
            self.study.tell(trial, state=TrialState.FAIL)
            return False
        name = format_counts(training)
        log.info("Trying %s iterations in training and %s in use", name, format_counts(in_use))
        optimizer = {"learning_rate": 1e-3} if self.start_from else {}
        keys = {"iterations": training, "optimizer": optimizer, "validation_scenes": 1}
        network, _ = self.runs.train(name, spec, self.start_from, **keys)
        device = pick_device(self.runs.options.device)
        errors = validate_network(network.with_iterations(in_use), self.scenes, device).metrics
        known_ms = next((each.latency_ms for each in history if each.in_use == in_use), None)
        latency_ms = known_ms or measure_latency_ms(spec.with_iterations(in_use), settings.timing)
        metrics = errors["bad_percent"], errors["epe_px"], latency_ms
        trial.set_user_attr("tried", (training, in_use, *metrics))
        self.study.tell(trial, [errors["bad_percent"], latency_ms])
        return True


def _write(
    folder: Path, settings: TuningSettings, history: list[IterationTrial], best: IterationTrial
) -> None:
    rows = [
        each._asdict() | {use: format_counts(getattr(each, use)) for use in _USES}
        for each in history
    ]
    summary = settings.model_dump(mode="json", exclude={"architecture"}, exclude_none=True)
    file = ArchitectureFile(
        found_by={"settings": summary, "trials": len(history), "winner": rows[history.index(best)]},
        training_iterations=best.training,
        architecture=settings.architecture.with_iterations(best.in_use),
    )
    with drawing((7, 4.5), "png") as (figure, plot):
        axes = figure.subplots()
        for each, row in zip(history, rows, strict=True):
            point, label = (each.latency_ms, each.bad_percent), " / ".join(row[u] for u in _USES)
            axes.scatter(*point, color="C3" if each == best else "grey", s=20)
            axes.annotate(label, point, xytext=(4, 3), textcoords="offset points", fontsize=7)
        axes.margins(0.1)
        axes.set(
            title="Iterations in training / in use; the pick is red",
            xlabel=f"Latency on {settings.timing.backend} at {settings.timing.size}, ms",
            ylabel=f"Bad pixels after {settings.budget}, %",
        )
    write_results(folder, encode_csv(IterationTrial._fields, rows), file, plot.getvalue())
