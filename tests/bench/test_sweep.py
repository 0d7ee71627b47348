import sys
from types import SimpleNamespace

import pytest

from edgestereo.bench import sweep, worker_process
from edgestereo.bench.cases import Case, plan_cases
from edgestereo.bench.messages import Reply
from edgestereo.bench.records import (
    Identity,
    Sensors,
    read_results,
)
from edgestereo.bench.sweep import run_sweep
from tests.bench.support import SIZE
from tests.evaluation.support import write_scene
from tests.support import fail, succeed, succeed_json


class FakeWorkers:
    """Replaces the worker processes, and records the requests that they get."""

    def __init__(self):
        self.requests, self.alive, self.most_alive = [], set(), 0
        self.frame_s, self.problems = {}, lambda case, step: None
        self.default_precision, self.sensors = "fp32", lambda step: Sensors()

    def start(self, config):
        self.alive.add(case := config.case)
        self.most_alive = max(self.most_alive, len(self.alive))
        return SimpleNamespace(
            ask=lambda step, duration_s: self.answer(case, step, duration_s),
            close=lambda: self.alive.discard(case),
        )

    def answer(self, case, step, duration_s):
        assert case in self.alive
        self.requests.append((case.model, step, duration_s))
        precision = case.precision or self.default_precision
        seconds = [self.frame_s.get(case.model, 0.01)]
        return Reply(
            problem=self.problems(case, step),
            identity=Identity(name=case.model, backend=case.backend, precision=precision),
            host_s=[0.01, 0.01, 0.012, 0.012] if step == "sustain" else seconds,
            network_s=seconds,
            peak_memory_mb=1000,
            sensors=self.sensors(step),
        )

    def asked(self, step):
        return [(model, seconds) for model, each, seconds in self.requests if each == step]


@pytest.fixture
def workers(monkeypatch):
    fake = FakeWorkers()
    monkeypatch.setattr(sweep, "WorkerProcess", fake.start)
    monkeypatch.setattr(sweep, "available_memory_mb", lambda: 1e6)
    return fake


def sweep_of(*models, duration_s=1, **options):
    cases = plan_cases(models=models, backends=["native"], sizes=[SIZE])
    results = run_sweep(cases, duration_s=duration_s, **options)
    return {each.case.model: each for each in results.rows}


def turn_numbers(row):
    return [turn.number for turn in row.figures.turns]


def test_a_sweep_measures_what_runs_and_explains_the_rest(tmp_path):
    write_scene(tmp_path / "data/scene")
    models = "--model", "zero-rt", "--model", tmp_path / "gone.onnx", "--backend", "onnxruntime"
    options = "--size", SIZE, "--duration", 0.05, "--data", tmp_path / "data", "--profile"
    printed = succeed_json("bench", *models, *options, "-o", path := tmp_path / "r.json")
    results = read_results(path)
    assert results.model_dump(mode="json") == printed
    sgbm, stereo_bm, model, missing = results.rows
    figures = model.figures
    assert (figures.identity.precision, len(figures.identity.sha256)) == ("fp32", 64)
    assert turn_numbers(model) == turn_numbers(sgbm) == turn_numbers(stereo_bm) == [0, 1, 2]
    assert 50 < figures.peak_memory_mb < 1000
    assert figures.accuracy["Middlebury"].epe_px == pytest.approx(2.5, abs=0.4)
    assert sgbm.figures.accuracy["Middlebury"].pairs == 1
    assert stereo_bm.figures.accuracy["Middlebury"].epe_px == pytest.approx(2.5, abs=0.4)
    assert {"features", "correlation", "upsampling"} < figures.profile.stage_ms.keys()
    assert "Conv" in figures.profile.operator_ms
    assert (missing.case.model, missing.figures) == ("gone.onnx", None)
    assert "No such file" in missing.problem
    assert all(words in succeed("bench", "report", path).stdout for words in ("nodes", "Not run"))


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("import os; os.kill(os.getpid(), 9)", "status -9. The system may have run out"),
        ("print('A banner'); exit('No such library')", "status 1. No such library"),
    ],
)
def test_a_case_whose_process_dies_is_a_row(monkeypatch, code, problem):
    monkeypatch.setattr(worker_process, "_COMMAND", [sys.executable, "-c", code])
    (only,) = run_sweep([Case(model="sgbm", backend="opencv", size=SIZE)], duration_s=0).rows
    assert problem in only.problem


def test_cases_alternate_in_short_turns_and_rounds_add_turns(workers):
    rows = sweep_of("a", "b", rounds=2)
    one_turn = [(model, 0.25) for model in ("sgbm", "stereobm", "a", "b")]
    assert workers.asked("turn") == 8 * one_turn
    assert [len(workers.asked(step)) for step in ("load", "sustain", "finish")] == [8, 0, 4]
    assert all(turn_numbers(each) == list(range(8)) for each in rows.values())
    assert not workers.alive


def test_a_slow_case_goes_last_and_takes_three_turns(workers):
    workers.frame_s["slow"] = 18
    rows = sweep_of("slow", "quick", duration_s=3)
    assert [model for model, _ in workers.asked("turn")[2:4]] == ["quick", "slow"]
    assert (turn_numbers(rows["slow"]), len(turn_numbers(rows["quick"]))) == ([0, 1, 2], 12)


def test_a_long_duration_ends_in_a_continuous_run_which_gives_the_drift(workers):
    figures = sweep_of("a", duration_s=300)["a"].figures
    assert workers.asked("turn").count(("a", 0.25)) == 40
    assert ("a", 290) in workers.asked("sustain")
    assert (figures.drift_percent, figures.host.frames) == (20, 44)


def test_power_is_from_a_continuous_run_and_gpu_memory_from_loading(workers):
    readings = {
        "load": Sensors(watts=3, gpu_memory_mb=400),
        "sustain": Sensors(watts=15, gpu_memory_mb=2000),
    }
    workers.sensors = lambda step: readings.get(step, Sensors())
    assert sweep_of("a")["a"].figures.sensors == Sensors(watts=15, gpu_memory_mb=400)


@pytest.mark.parametrize("on_a_jetson", [False, True])
def test_groups_fit_in_memory_and_share_the_baselines(workers, monkeypatch, on_a_jetson):
    # A group is full past half of the free memory: 2 x 1000 MB resident, or 2 x 3000 MB taken.
    def available_mb():
        return 16_000 - 3000 * len(workers.alive) if on_a_jetson else 3000

    monkeypatch.setattr(sweep, "available_memory_mb", available_mb)
    rows = sweep_of(*"abcde", duration_s=0)
    assert workers.most_alive == 4
    assert [turn_numbers(rows[model])[0] for model in "abcde"] == [0, 0, 3, 3, 6]
    assert turn_numbers(rows["sgbm"]) == list(range(9))


def test_a_group_is_bounded_where_free_memory_is_unknown(workers, monkeypatch):
    monkeypatch.setattr(sweep, "available_memory_mb", lambda: None)
    sweep_of(*map(str, range(20)), duration_s=0)
    assert workers.most_alive == 2 + 16


def test_a_case_that_fails_beside_others_is_tried_alone(workers):
    def problems(case, step):
        crowded = case.model == "large" and len(workers.alive) > 3
        failing = (case.model, step) in [("broken", "load"), ("dying", "turn")]
        return "No memory." if failing or (crowded and step == "load") else None

    workers.problems = problems
    rows = sweep_of("a", "large", "broken", "dying", "b", duration_s=0)
    assert [model for model, each in rows.items() if each.problem] == ["broken", "dying"]
    assert turn_numbers(rows["a"]) == turn_numbers(rows["b"]) == [0, 1, 2]
    assert turn_numbers(rows["large"]) == [3, 4, 5]


def test_an_interrupted_sweep_ends_its_workers(workers):
    def interrupt(case, step):
        if step == "turn":
            raise KeyboardInterrupt

    workers.problems = interrupt
    with pytest.raises(KeyboardInterrupt):
        sweep_of("a")
    assert (workers.most_alive, workers.alive) == (3, set())


@pytest.mark.parametrize(
    ("default", "expected"), [("fp32", ["fp32", "int8"]), ("bf16", ["bf16", "fp32", "int8"])]
)
def test_the_standard_suite_has_one_row_of_openvino_in_fp32(workers, default, expected):
    workers.default_precision = default
    results = run_sweep(plan_cases(models=["zero"], sizes=[SIZE]), duration_s=0, rounds=2)
    found = [each.figures.identity for each in results.rows if each.case.backend == "openvino"]
    assert [identity.precision for identity in found] == expected


def test_a_mistake_is_refused_before_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "WorkerProcess", None)
    assert "is a folder" in fail("bench", "-o", tmp_path)
    assert "holds no KITTI" in fail("bench", "--data", tmp_path)
    assert "No such file" in fail("bench", "--baseline", tmp_path / "gone.json")
    assert "Put them after it" in fail("bench", "--json", "report", "a.json")
