from types import SimpleNamespace

import numpy as np

from edgestereo.bench import worker
from edgestereo.bench.cases import Case
from edgestereo.bench.messages import WorkerConfig
from edgestereo.runtime.backends.onnx_cpu import OnnxCpuBackend
from tests.bench.support import SIZE
from tests.support import shifted_pair


def test_timing_takes_the_frames_in_turn_until_its_time_is_up(monkeypatch):
    now, called = [0.0], []
    monkeypatch.setattr(worker, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def call(name, seconds):
        return lambda: (called.append(name), now.__setitem__(0, now[0] + seconds))

    assert worker.time_calls([call("a", 1), call("b", 2)], 3.5, 1) == [1, 2, 1]
    assert called == ["a", "b", "a"]


def test_a_turn_times_host_and_network_on_one_back_end(tmp_path, monkeypatch):
    made, alone, make = [], [], OnnxCpuBackend.__init__
    monkeypatch.setattr(OnnxCpuBackend, "__init__", lambda *given: made.append(make(*given)))
    monkeypatch.setattr(OnnxCpuBackend, "run_network", lambda *given: alone.append(given))
    np.save(path := tmp_path / "frames.npy", [shifted_pair(width=128, height=64)])
    case = Case(model="zero-rt", backend="onnxruntime", size=SIZE)
    running = worker.Worker(WorkerConfig(case=case, frames_path=path, started_at=0))
    running.load(0)
    reply = running.turn(0)
    assert (len(reply.host_s), len(reply.network_s), len(alone), len(made)) == (1, 1, 1, 1)
