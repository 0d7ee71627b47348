"""The process that runs one benchmark case. It answers requests, and is idle between them."""

import itertools
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgestereo.bench import system_load
from edgestereo.bench.messages import REPLY_PREFIX, Reply, Request, WorkerConfig
from edgestereo.bench.records import Accuracy
from edgestereo.bench.sensors import find_probe, sampling, summarise
from edgestereo.bench.workloads import Call, load_workload
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.errors import EdgeStereoError
from edgestereo.evaluation.scoring import StereoMethod, mean_scores, score_scenes

WARM_UP_S = 0.5
# After another case's turn, a CPU has caches to refill, and a GPU has a clock to raise.
_CPU_REWARM_S, _GPU_REWARM_S = 0.02, 0.25
_NETWORK_SHARE = 1 / 3
# NVML reports the mean power of the last second.
_SENSOR_LAG_S = 1.0


def time_calls(calls: Sequence[Call], duration_s: float, min_count: int) -> list[float]:
    """Cycle through `calls` until both limits are reached, and return each call's seconds."""
    seconds: list[float] = []
    deadline, cycle = time.perf_counter() + duration_s, itertools.cycle(calls)
    while (started := time.perf_counter()) < deadline or len(seconds) < min_count:
        next(cycle)()
        seconds.append(time.perf_counter() - started)
    return seconds


def _measure_accuracy(method: StereoMethod, data: Path) -> dict[str, Accuracy]:
    accuracy = {}
    for benchmark in find_benchmarks(data):
        if errors := mean_scores(score_scenes(benchmark, method)).headline:
            name = benchmark.protocol.name
            accuracy[f"{name} ({benchmark.folder.name})" if name in accuracy else name] = Accuracy(
                pairs=len(benchmark.scenes),
                epe_px=round(errors.epe_px, 4),
                bad_percent=round(errors.bad_percent, 3),
            )
    return accuracy


class Worker:
    """Each public method is one `Step`, and takes the request's duration in seconds."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config, self._frames = config, np.load(config.frames_path)
        self._workload = load_workload(config.case)
        self._on_gpu = self._workload.identity.on_gpu
        self._probe = find_probe(on_gpu=self._on_gpu)
        self._calls = [self._workload.host_call(left, right) for left, right in self._frames]
        self._network_call = self._workload.network_call(*self._frames[0])
        self._frames_run, self._frame_s = 0, 0.0

    def identify(self, _: float) -> Reply:
        return Reply(identity=self._workload.identity)

    def fill_cache(self, _: float) -> Reply:
        return Reply(host_s=self._time_host(0, 1))

    def load(self, warm_up_s: float) -> Reply:
        """Run the first frame, which ends the start-up, and then warm up."""
        self._time_host(0, 1)
        start_up_s = round(time.time() - self._config.started_at, 3)
        # On a CPU, a first frame that takes seconds is enough of a warm-up.
        if self._frame_s < 10 * WARM_UP_S or self._on_gpu:
            self._time_host(warm_up_s, 0)
        return Reply(start_up_s=start_up_s, host_s=[self._frame_s], sensors=self._probe())

    def turn(self, duration_s: float) -> Reply:
        """Time whole frames, and then the network alone."""
        self._rewarm(_GPU_REWARM_S if self._on_gpu else _CPU_REWARM_S)
        before = system_load.read_cpu_times()
        host_s = network_s = self._time_host(duration_s, 1)
        if self._network_call:
            network_s = time_calls([self._network_call], duration_s * _NETWORK_SHARE, 1)
        foreign = system_load.foreign_cpu_percent(before, system_load.read_cpu_times())
        return Reply(host_s=host_s, network_s=network_s, foreign_cpu_percent=foreign)

    def sustain(self, duration_s: float) -> Reply:
        """Time one continuous run, while sampling the sensors."""
        self._rewarm(_SENSOR_LAG_S)
        with sampling(self._probe) as samples:
            host_s = self._time_host(duration_s, 1)
        return Reply(host_s=host_s, sensors=summarise(samples))

    def finish(self, _: float) -> Reply:
        """Measure the accuracy and the profile, if the sweep asks for them."""
        config, accuracy = self._config, {}
        if config.data:
            with self._workload.scoring_method() as method:
                accuracy = _measure_accuracy(method, config.data) if method else {}
        profile = self._workload.profile(*self._frames[0]) if config.profile else None
        return Reply(accuracy=accuracy, profile=profile)

    def _time_host(self, duration_s: float, min_count: int) -> list[float]:
        # Continue from the last pair, so that turns of one frame do not all run the same one.
        first = self._frames_run % len(self._calls)
        seconds = time_calls(self._calls[first:] + self._calls[:first], duration_s, min_count)
        self._frames_run += len(seconds)
        self._frame_s = min(seconds, default=self._frame_s)
        return seconds

    def _rewarm(self, duration_s: float) -> None:
        # Cold caches add too little to a slow frame to be worth running an extra one.
        if self._frame_s < WARM_UP_S:
            self._time_host(duration_s, 1)


def _send(reply: Reply) -> None:
    reply = reply.model_copy(update={"peak_memory_mb": system_load.peak_memory_mb()})
    sys.stdout.flush()
    sys.stdout.buffer.write(b"\n" + REPLY_PREFIX + reply.model_dump_json().encode() + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    """Read a `WorkerConfig` from standard input, then answer a request a line until it closes."""
    config = WorkerConfig.model_validate_json(sys.stdin.buffer.readline())
    try:
        worker = Worker(config)
        for request in map(Request.model_validate_json, sys.stdin.buffer):
            reply = getattr(worker, request.step)(request.duration_s)
            # A reply lets the next case start. A wait after "identify" would count as start-up.
            if request.step != "identify":
                system_load.wait_until_idle()
            _send(reply)
    except EdgeStereoError as reason:
        _send(Reply(problem=str(reason)))


if __name__ == "__main__":
    main()
