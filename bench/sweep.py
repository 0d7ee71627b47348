"""Running cases in groups that fit in memory, each case in a process of its own."""

import datetime
import itertools
import logging
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edgestereo.bench.cases import EAGER, MATCHERS, Case
from edgestereo.bench.measurements import Measurements
from edgestereo.bench.messages import Task
from edgestereo.bench.records import Method, Results
from edgestereo.bench.system_load import available_memory_mb
from edgestereo.bench.turns import TURN_S, RunningCase, take_turns
from edgestereo.bench.worker import WARM_UP_S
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
    profiled: bool = False,
    label: str | None = None,
) -> Results:
    """Times each case for `duration_s` in each round. A round starts every process afresh."""
    if data:
        find_benchmarks(data)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as workers:
        sweep = _Sweep(cases, duration_s, data, profiled, Path(folder), workers)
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
        method=Method(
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
        self,
        cases: Sequence[Case],
        duration_s: float,
        data: Path | None,
        profiled: bool,
        folder: Path,
        workers: ExitStack,
    ) -> None:
        self.measured = {case: Measurements(case) for case in cases}
        self._duration_s, self._data, self._profiled = duration_s, data, profiled
        self._folder, self._workers = folder, workers
        self._turn_numbers = itertools.count()

    def fill_caches(self) -> None:
        """Comes before any group loads, since an engine build can need all the memory."""
        for case in filter(_fills_a_cache, list(self.measured)):
            if running := self._open(case, "Preparing"):
                running.fill_cache()
                running.close()

    def time_size(self, size: Size) -> None:
        """The matchers stay loaded, and take turns with each group."""
        cases = [case for case in self.measured if case.size == size]
        opened = (self._open(case, "Loading") for case in cases if case.model in MATCHERS)
        matchers = [each for each in opened if each and each.load()]
        waiting = deque(case for case in cases if case.model not in MATCHERS)
        crowded_out: set[Case] = set()
        timed = False
        while waiting:
            if group := self._load_group(waiting, crowded_out):
                self._time(matchers, group)
                timed = True
        if not timed:
            self._time(matchers, [])
        self._finish(matchers)

    def _time(self, matchers: list[RunningCase], group: list[RunningCase]) -> None:
        log.info("Timing %d cases in turns", len(matchers) + len(group))
        take_turns(matchers, group, self._duration_s, self._turn_numbers)
        self._finish(group)

    def _finish(self, cases: list[RunningCase]) -> None:
        for each in cases:
            log.info("Finishing %s", each.measured.case)
            each.finish(self._duration_s)

    def _load_group(self, waiting: deque[Case], crowded_out: set[Case]) -> list[RunningCase]:
        """Takes cases from `waiting` until the group is full.

        A case that fails to load beside others may have lacked memory, on the GPU too. It joins
        `crowded_out`, and waits to be the first of a later group.
        """
        group: list[RunningCase] = []
        free_mb = available_memory_mb()
        while waiting:
            if group and (waiting[0] in crowded_out or _is_full(group, free_mb)):
                break
            case = waiting.popleft()
            if not (running := self._open(case, "Loading")):
                continue
            if running.load():
                group.append(running)
            elif group:
                self.measured[case].problem = None
                crowded_out.add(case)
                waiting.append(case)
        return group

    def _open(self, case: Case, activity: str) -> RunningCase | None:
        """None for a case that cannot run, and for one that would repeat another."""
        if self._repeats_a_default(case):
            del self.measured[case]
            return None
        if self.measured[case].problem:
            return None
        log.info("%s %s", activity, case)
        task = Task(
            case=case,
            frames_path=_frames_path(case.size, self._folder),
            started_at=time.time(),
            data=self._data,
            profiled=self._profiled,
        )
        running = RunningCase(self.measured[case], task)
        self._workers.callback(running.close)
        return running if running.open() else None

    def _repeats_a_default(self, case: Case) -> bool:
        """Whether the sweep has this case with no precision too, and that came to the same one."""
        default = case.precision and self.measured.get(case.model_copy(update={"precision": None}))
        return bool(default and default.identity and default.identity.precision == case.precision)


def _is_full(group: list[RunningCase], free_before_mb: float | None) -> bool:
    if len(group) >= _MAX_GROUP_CASES:
        return True
    if free_before_mb is None:
        return False
    # A Jetson's GPU takes the system's memory, which is in no process's resident size.
    taken_mb = free_before_mb - (available_memory_mb() or 0)
    resident_mb = sum(each.memory_mb for each in group)
    return max(taken_mb, resident_mb) > _GROUP_MEMORY_SHARE * free_before_mb


def _fills_a_cache(case: Case) -> bool:
    """Conversions and engine builds happen once, and belong in neither start-up nor memory."""
    if case.model in MATCHERS or case.backend in (EAGER, "native", "torch", "torch-cuda"):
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
