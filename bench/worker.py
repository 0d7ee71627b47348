"""One case in a process of its own, which answers requests and is idle between them."""

import itertools
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgestereo.bench.messages import REPLY_MARK, Reply, Request, Task
from edgestereo.bench.records import Accuracy
from edgestereo.bench.sensors import find_probe, sampling, summarise
from edgestereo.bench.subjects import Call, Subject, open_subject
from edgestereo.bench.system_load import foreign_cpu_percent, read_cpu_times, wait_until_idle
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.errors import EdgeStereoError
from edgestereo.evaluation.scoring import mean_scores, score_scenes
from edgestereo.runtime.machine import read_system_file

WARM_UP_S = 0.5
# After another case's turn, a CPU has caches to refill, and a GPU has a clock to raise.
_CPU_REWARM_S, _GPU_REWARM_S = 0.02, 0.25
_NETWORK_SHARE = 1 / 3
# NVML reports the mean power of the last second.
_SENSOR_LAG_S = 1.0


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


class _Timer:
    def __init__(self, task: Task) -> None:
        self._task, self._frames = task, np.load(task.frames_path)
        self._subject = open_subject(task.case)
        self._probe = find_probe(on_gpu=self._subject.identity.on_gpu)
        self._calls = [self._subject.host_call(left, right) for left, right in self._frames]
        self._network_call = self._subject.network_call(*self._frames[0])
        self._frames_run, self._frame_s = 0, 0.0

    def answer(self, request: Request) -> Reply:
        match request.step:
            case "open":
                return Reply(identity=self._subject.identity)
            case "load":
                return self._load(request.duration_s)
            case "turn":
                return self._take_turn(request.duration_s)
            case "sustain":
                return self._sustain(request.duration_s)
            case "finish":
                return self._finish()

    def _time_host(self, duration_s: float, min_count: int) -> list[float]:
        """Goes on from the last pair, so that turns of one frame do not all see the same one."""
        first = self._frames_run % len(self._calls)
        seconds = time_calls(self._calls[first:] + self._calls[:first], duration_s, min_count)
        self._frames_run += len(seconds)
        self._frame_s = min(seconds, default=self._frame_s)
        return seconds

    def _load(self, warm_up_s: float) -> Reply:
        self._time_host(0, 1)
        start_up_s = round(time.time() - self._task.started_at, 3)
        # A first frame that takes seconds has warmed all that there is to warm.
        if self._frame_s < 10 * WARM_UP_S or self._subject.identity.on_gpu:
            self._time_host(warm_up_s, 0)
        return Reply(
            start_up_s=start_up_s,
            host_s=[self._frame_s],
            peak_memory_mb=peak_memory_mb(),
            sensors=self._probe(),
        )

    def _warm_again(self, duration_s: float) -> None:
        """A cold start is too small a part of a slow frame to be worth a second frame."""
        if self._frame_s < WARM_UP_S:
            self._time_host(duration_s, 1)

    def _take_turn(self, duration_s: float) -> Reply:
        self._warm_again(_GPU_REWARM_S if self._subject.identity.on_gpu else _CPU_REWARM_S)
        before = read_cpu_times()
        host_s = network_s = self._time_host(duration_s, 1)
        if self._network_call:
            network_s = time_calls([self._network_call], duration_s * _NETWORK_SHARE, 1)
        return Reply(
            host_s=host_s,
            network_s=network_s,
            foreign_cpu_percent=foreign_cpu_percent(before, read_cpu_times()),
            peak_memory_mb=peak_memory_mb(),
        )

    def _sustain(self, duration_s: float) -> Reply:
        self._warm_again(_SENSOR_LAG_S)
        with sampling(self._probe) as samples:
            host_s = self._time_host(duration_s, 1)
        return Reply(host_s=host_s, sensors=summarise(samples), peak_memory_mb=peak_memory_mb())

    def _finish(self) -> Reply:
        task, subject = self._task, self._subject
        return Reply(
            accuracy=_accuracy(subject, task.data) if task.data else {},
            profile=subject.profile(*self._frames[0]) if task.profiled else None,
        )


def _send(reply: Reply) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(b"\n" + REPLY_MARK + reply.model_dump_json().encode() + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    """Standard input holds the task, then a request on each line. Its end ends the process."""
    task = Task.model_validate_json(sys.stdin.buffer.readline())
    try:
        timer = _Timer(task)
        for line in sys.stdin.buffer:
            request = Request.model_validate_json(line)
            reply = timer.answer(request)
            # The reply lets another case begin, except after "open", which is within start-up.
            if request.step != "open":
                wait_until_idle()
            _send(reply)
    except EdgeStereoError as reason:
        _send(Reply(problem=str(reason)))


if __name__ == "__main__":
    main()
