"""Running benchmark cases in groups that fit in memory, each case in a process of its own."""

import datetime
import itertools
import logging
import tempfile
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edgestereo.bench.cases import EAGER, Case
from edgestereo.bench.measurements import Measurements
from edgestereo.bench.messages import WorkerConfig
from edgestereo.bench.records import Results, TimingMethod
from edgestereo.bench.system_load import available_memory_mb
from edgestereo.bench.turns import TURN_S, RunningCase, time_in_turns
from edgestereo.bench.worker import WARM_UP_S
from edgestereo.bench.worker_process import WorkerProcess
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.export.samples import scene_samples
from edgestereo.formats.arrays import Size
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.runtime.machine import describe_machine, installed_version

log = logging.getLogger(__name__)

_DISTINCT_FRAMES = 4
_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt", "pycuda", "torch")
# The standard suite fits in one group. With more cases, a turn would no longer be short.
_MAX_GROUP_CASES = 16
# A case's memory is known only once it has loaded, so the rest is left for the last to join.
_GROUP_MEMORY_SHARE = 0.5


def run_sweep(
    cases: Sequence[Case],
    *,
    duration_s: float,
    rounds: int = 1,
    data: Path | None = None,
    profile: bool = False,
    label: str | None = None,
) -> Results:
    """Time each case for `duration_s` in each round. Every round starts new processes.

    `data` is a folder of data sets to measure accuracy on, and `label` names the device in reports.
    A case that cannot run becomes a row with a `problem`.
    """
    if data:
        find_benchmarks(data)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:

        def start_worker(case: Case) -> WorkerProcess:
            frames = _frames_path(case.size, Path(folder))
            config = WorkerConfig(
                case=case, frames_path=frames, started_at=time.time(), data=data, profile=profile
            )
            cleanup.callback((worker := WorkerProcess(config)).close)
            return worker

        sweep = _Sweep(cases, duration_s, start_worker)
        sweep.fill_caches()
        for number in range(1, rounds + 1):
            for size in dict.fromkeys(case.size for case in cases):
                log.info("Round %d of %d, at %s", number, rounds, size)
                sweep.time_size(size)
    return Results(
        date=datetime.date.today(),
        label=label,
        machine=describe_machine(),
        versions={name: version for name in _PACKAGES if (version := installed_version(name))},
        method=TimingMethod(
            duration_s=duration_s,
            warm_up_s=WARM_UP_S,
            rounds=rounds,
            distinct_frames=_DISTINCT_FRAMES,
            turn_s=TURN_S,
        ),
        rows=tuple(each.row() for each in sweep.measured.values()),
    )


class _Sweep:
    def __init__(
        self, cases: Sequence[Case], duration_s: float, start: Callable[[Case], WorkerProcess]
    ) -> None:
        self.measured = {case: Measurements(case) for case in cases}
        self._duration_s, self._start_worker = duration_s, start
        self._turn_numbers = itertools.count()

    def fill_caches(self) -> None:
        """Convert models and build engines first, since a build can need all the memory."""
        for case in filter(_needs_conversion, list(self.measured)):
            if running := self._start(case, "Preparing"):
                running.run("fill_cache")
                running.worker.close()

    def time_size(self, size: Size) -> None:
        """Time the cases of one size. OpenCV's stay loaded, and take turns with each group."""
        cases = [case for case in self.measured if case.size == size]
        started = (self._start(case, "Loading") for case in cases if case.is_opencv)
        baselines = [each for each in started if each and each.run("load", WARM_UP_S)]
        waiting = deque(case for case in cases if not case.is_opencv)
        postponed, timed = set[Case](), False
        while waiting or not timed:
            group = self._load_group(waiting, postponed)
            # With no model that runs, the baselines are timed alone.
            if group or not timed:
                time_in_turns(baselines, group, self._duration_s, self._turn_numbers)
                timed = True
            for each in group if waiting else group + baselines:
                each.finish(self._duration_s)

    def _load_group(self, waiting: deque[Case], postponed: set[Case]) -> list[RunningCase]:
        """Load cases from `waiting` until the group is full.

        A case that fails to load beside others may have lacked memory, on the GPU too. It joins
        `postponed`, and is tried again as the first of a later group.
        """
        group: list[RunningCase] = []
        free_mb = available_memory_mb()
        while waiting and not (group and (waiting[0] in postponed or _is_full(group, free_mb))):
            case = waiting.popleft()
            running = self._start(case, "Loading")
            if running and running.run("load", WARM_UP_S):
                group.append(running)
            elif running and group:
                self.measured[case].problem = None
                postponed.add(case)
                waiting.append(case)
        return group

    def _start(self, case: Case, activity: str) -> RunningCase | None:
        """Start a case's worker. Return None if it cannot run, or would repeat another case."""
        # The same case with no stated precision may have defaulted to this one.
        default = case.precision and self.measured.get(case.model_copy(update={"precision": None}))
        if default and default.identity and default.identity.precision == case.precision:
            del self.measured[case]
        if case not in self.measured or self.measured[case].problem:
            return None
        log.info("%s %s", activity, case)
        running = RunningCase(self.measured[case], self._start_worker(case))
        return running if running.run("identify") else None


def _is_full(group: list[RunningCase], free_before_mb: float | None) -> bool:
    if len(group) >= _MAX_GROUP_CASES:
        return True
    if free_before_mb is None:
        return False
    # A Jetson's GPU takes the system's memory, which is in no process's resident size.
    taken_mb = free_before_mb - (available_memory_mb() or 0)
    resident_mb = sum(each.loaded.peak_memory_mb or 0 for each in group)
    return max(taken_mb, resident_mb) > _GROUP_MEMORY_SHARE * free_before_mb


def _needs_conversion(case: Case) -> bool:
    """Whether a first run converts or builds, which must count in neither start-up nor memory."""
    if case.is_opencv or case.backend in (EAGER, "native", "torch", "torch-cuda"):
        return False
    as_shipped = case.model in BUNDLED_MODELS and case.iterations is None
    on_cpu = case.backend in ("onnxruntime", "openvino")
    return not (as_shipped and on_cpu and case.precision in (None, "fp32", "bf16"))


def _frames_path(size: Size, folder: Path) -> Path:
    path = folder / f"{size}.npy"
    if not path.exists():
        pairs = scene_samples(size, _DISTINCT_FRAMES)
        np.save(path, [np.concatenate([each["left"], each["right"]]) for each in pairs])
    return path
