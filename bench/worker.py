"""One case in a process of its own: a task on standard input, and a reply in the task's file."""

import itertools
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgestereo.bench.cases import Case
from edgestereo.bench.records import Accuracy, Identity, Profile, Sensors
from edgestereo.bench.sensors import find_probe, sampling, summarise
from edgestereo.bench.subjects import Call, Subject, open_subject
from edgestereo.data.benchmarks import find_benchmarks
from edgestereo.errors import EdgeStereoError
from edgestereo.evaluation.scoring import mean_scores, score_scenes
from edgestereo.formats.records import Record
from edgestereo.runtime.machine import read_system_file

WARM_UP_S = 0.5
_MIN_FRAMES = 2
_NETWORK_SHARE, _MAX_NETWORK_S = 1 / 3, 5


class Task(Record):
    case: Case
    frames_path: Path  # (N, 2, H, W, 3) uint8
    reply_path: Path
    started_at: float  # on the wall clock, which both processes share
    duration_s: float | None  # None only fills the caches
    data: Path | None = None
    profiled: bool = False


class Timings(Record):
    identity: Identity
    host_s: list[float]
    network_s: list[float]
    start_up_s: float
    peak_memory_mb: float | None
    sensors: Sensors
    accuracy: dict[str, Accuracy]
    profile: Profile | None


class Reply(Record):
    timings: Timings | None = None
    problem: str | None = None


def time_calls(calls: Sequence[Call], duration_s: float, min_count: int) -> list[float]:
    seconds: list[float] = []
    deadline = time.perf_counter() + duration_s
    for call in itertools.cycle(calls):
        started = time.perf_counter()
        if started >= deadline and len(seconds) >= min_count:
            break
        call()
        seconds.append(time.perf_counter() - started)
    return seconds


def peak_memory_mb() -> float | None:
    # getrusage would report the parent's peak, which survives exec.
    match = re.search(r"VmHWM:\s*(\d+) kB", read_system_file(Path("/proc/self/status")) or "")
    return round(int(match[1]) * 1024 / 1e6, 1) if match else None


def _accuracy(subject: Subject, data: Path) -> dict[str, Accuracy]:
    accuracy = {}
    with subject.scoring_method() as method:
        for benchmark in find_benchmarks(data) if method else []:
            assert method is not None
            if errors := mean_scores(score_scenes(benchmark, method)).headline:
                name = benchmark.protocol.name
                accuracy[f"{name} ({benchmark.folder.name})" if name in accuracy else name] = (
                    Accuracy(
                        pairs=len(benchmark.scenes),
                        epe_px=round(errors.epe_px, 4),
                        bad_percent=round(errors.bad_percent, 3),
                    )
                )
    return accuracy


def measure(task: Task) -> Timings | None:
    frames = np.load(task.frames_path)
    subject = open_subject(task.case)
    probe = find_probe(on_gpu=subject.identity.on_gpu)
    calls = [subject.host_call(left, right) for left, right in frames]
    (first_s,) = time_calls(calls, 0, 1)
    start_up_s = time.time() - task.started_at
    if task.duration_s is None:
        return None
    # A first frame that takes seconds has warmed all that there is to warm.
    warm_up_s = WARM_UP_S if first_s < 10 * WARM_UP_S or subject.identity.on_gpu else 0
    time_calls(calls, warm_up_s, 0)
    with sampling(probe) as samples:
        host_s = time_calls(calls, task.duration_s, _MIN_FRAMES)
    memory_mb = peak_memory_mb()
    with subject.network_call(*frames[0]) as call:
        network_s = time_calls([call], min(task.duration_s * _NETWORK_SHARE, _MAX_NETWORK_S), 1)
    return Timings(
        identity=subject.identity,
        host_s=host_s,
        network_s=network_s,
        start_up_s=round(start_up_s, 3),
        peak_memory_mb=memory_mb,
        sensors=summarise(samples),
        accuracy=_accuracy(subject, task.data) if task.data else {},
        profile=subject.profile(*frames[0]) if task.profiled else None,
    )


def main() -> None:
    task = Task.model_validate_json(sys.stdin.buffer.read())
    try:
        reply = Reply(timings=measure(task))
    except EdgeStereoError as reason:
        reply = Reply(problem=str(reason))
    # Standard output is not used, since libraries print to it.
    task.reply_path.write_text(reply.model_dump_json(), encoding="utf-8")


if __name__ == "__main__":
    main()
