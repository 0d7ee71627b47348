import csv
import datetime
import json
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pynvml
import pytest
from onnx import TensorProto, helper

from edgestereo.bench import sensors, sweep, system_load, turns, worker, worker_process
from edgestereo.bench.cases import Case, plan_cases
from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.measurements import drift_percent
from edgestereo.bench.messages import Reply, Request, Task
from edgestereo.bench.profiling import graph_size
from edgestereo.bench.ratios import times_reference, times_sgbm
from edgestereo.bench.records import (
    Accuracy,
    Figures,
    Identity,
    Latency,
    Method,
    Results,
    Row,
    Sensors,
    Turn,
    read_results,
)
from edgestereo.bench.subjects import open_subject
from edgestereo.bench.sweep import run_sweep
from edgestereo.bench.tables import as_markdown
from edgestereo.evaluation.stereo_bm import make_matcher, padded_grey, stereo_bm_disparity
from edgestereo.formats.arrays import Size
from edgestereo.runtime.backends.onnx_cpu import OnnxCpuBackend
from edgestereo.runtime.machine import describe_machine
from tests.evaluation.test_evaluation import write_scene
from tests.support import ROOT, fail, shifted_pair, succeed, succeed_json

SIZE = Size(128, 64)
RESULTS_OF_0_1_0 = ROOT / "tests/fixtures/0.1.0/bench.json"


def row(model="zero", ms=10.0, bad_percent=5.0, size=SIZE, watts=None, **identity):
    identity = {"name": model, "backend": "onnxruntime", "sha256": "a"} | identity
    latency = Latency.of([ms / 1000])
    figures = Figures(
        identity=Identity(**identity),
        host=latency,
        network=latency,
        drift_percent=0,
        start_up_s=1,
        peak_memory_mb=100,
        sensors=Sensors(watts=watts),
        accuracy={"KITTI 2015": Accuracy(pairs=10, epe_px=1, bad_percent=bad_percent)},
    )
    return Row(case=Case(model=model, backend=identity["backend"], size=size), figures=figures)


def in_turns(model, host_ms, first=0, network_share=0.9, foreign_cpu_percent=0, **identity):
    """A row with these medians in the turns from `first` on."""
    plain, host = row(model, **identity), Latency.of([ms / 1000 for ms in host_ms])
    each_turn = tuple(
        Turn(
            number=number,
            host_ms=ms,
            network_ms=ms * network_share,
            foreign_cpu_percent=foreign_cpu_percent,
        )
        for number, ms in enumerate(host_ms, first)
    )
    figures = plain.figures.model_copy(update={"host": host, "turns": each_turn})
    return Row(case=plain.case, figures=figures)


class FakeWorkers:
    """Stands in for the workers' processes, and lists the requests that they get."""

    def __init__(self):
        self.requests, self.alive, self.most_alive = [], set(), 0
        self.frame_s, self.problems = {}, lambda case, step: None
        self.default_precision, self.sensors = "fp32", lambda step: Sensors()

    def start(self, task):
        self.alive.add(case := task.case)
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
    monkeypatch.setattr(turns, "WorkerProcess", fake.start)
    monkeypatch.setattr(sweep, "available_memory_mb", lambda: 1e6)
    return fake


def sweep_of(*models, duration_s=1, **options):
    cases = plan_cases(models=models, backends=["native"], sizes=[SIZE])
    results = run_sweep(cases, duration_s=duration_s, **options)
    return {each.case.model: each for each in results.rows}


def turn_numbers(row):
    return [turn.number for turn in row.figures.turns]


@pytest.fixture
def saved(tmp_path):
    def saved(name, *rows, label=None):
        method = Method(duration_s=1, warm_up_s=1, rounds=1, distinct_frames=1)
        results = Results(
            date=datetime.date(2026, 1, 1),
            label=label,
            machine=describe_machine(),
            versions={},
            method=method,
            rows=rows,
        )
        (path := tmp_path / name).write_text(results.model_dump_json(), encoding="utf-8")
        return path

    return saved


def test_the_standard_suite_needs_no_torch_and_axes_multiply():
    standard = plan_cases()
    assert {case.model for case in standard} == {"sgbm", "stereobm", "zero", "zero-rt"}
    assert {case.size for case in standard} == {(1242, 375)}
    assert not any("torch" in case.backend or case.iterations for case in standard)
    axes = {"precisions": ["fp32", "int8"], "sizes": [SIZE, Size(64, 64)], "iterations": [1, 2]}
    cases = plan_cases(models=["zero"], backends=["openvino"], raft=True, **axes)
    assert len(cases) == 2 * (2 + 4 + 4 * 3)
    assert Case(model="raft-stereo", backend="torch-eager", size=SIZE) in cases


def test_latency_and_drift_of_known_times():
    seconds = [number / 1000 for number in range(1, 102)]
    latency = Latency.of(seconds)
    assert (latency.p50_ms, latency.p95_ms, latency.p99_ms) == (51, 96, 100)
    assert latency.fps == pytest.approx(1000 / 51)
    assert drift_percent([1, 1, 5, 5, 5, 5, 1.2, 1.2]) == 20


def test_timing_takes_the_frames_in_turn_until_its_time_is_up(monkeypatch):
    now, seen = [0.0], []
    monkeypatch.setattr(worker, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def call(name, seconds):
        return lambda: (seen.append(name), now.__setitem__(0, now[0] + seconds))

    assert worker.time_calls([call("a", 1), call("b", 2)], 3.5, 1) == [1, 2, 1]
    assert seen == ["a", "b", "a"]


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


def test_a_long_duration_ends_in_an_unbroken_run_which_gives_the_drift(workers):
    figures = sweep_of("a", duration_s=300)["a"].figures
    assert workers.asked("turn").count(("a", 0.25)) == 40
    assert ("a", 290) in workers.asked("sustain")
    assert (figures.drift_percent, figures.host.frames) == (20, 44)


def test_power_is_from_an_unbroken_run_and_gpu_memory_from_loading(workers):
    told = {
        "load": Sensors(watts=3, gpu_memory_mb=400),
        "sustain": Sensors(watts=15, gpu_memory_mb=2000),
    }
    workers.sensors = lambda step: told.get(step, Sensors())
    assert sweep_of("a")["a"].figures.sensors == Sensors(watts=15, gpu_memory_mb=400)


@pytest.mark.parametrize("on_a_jetson", [False, True])
def test_groups_fit_in_memory_and_share_the_matchers(workers, monkeypatch, on_a_jetson):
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


def test_a_turn_times_host_and_network_on_one_back_end(tmp_path, monkeypatch):
    made, alone, make = [], [], OnnxCpuBackend.__init__
    monkeypatch.setattr(OnnxCpuBackend, "__init__", lambda *given: made.append(make(*given)))
    monkeypatch.setattr(OnnxCpuBackend, "run_network", lambda *given: alone.append(given))
    np.save(path := tmp_path / "frames.npy", [shifted_pair(width=128, height=64)])
    case = Case(model="zero-rt", backend="onnxruntime", size=SIZE)
    timer = worker._Timer(Task(case=case, frames_path=path, started_at=0))
    timer.answer(Request(step="load"))
    reply = timer.answer(Request(step="turn"))
    assert (len(reply.host_s), len(reply.network_s), len(alone), len(made)) == (1, 1, 1, 1)


def test_a_worker_waits_for_its_spinning_threads(monkeypatch):
    naps = []
    clock = SimpleNamespace(sleep=naps.append, process_time=lambda: sum(naps[:3]))
    monkeypatch.setattr(system_load, "time", clock)
    system_load.wait_until_idle()
    assert len(naps) == 4


def test_foreign_cpu_time_is_that_of_others_on_the_allowed_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(system_load, "_CPU_STATISTICS", tmp_path / "stat")
    system = SimpleNamespace(sched_getaffinity=lambda _: {0, 1}, sysconf=lambda _: 100)
    monkeypatch.setattr(system_load, "os", system)

    def times(wall_s, own_s, allowed, other):
        clock = SimpleNamespace(perf_counter=lambda: wall_s, process_time=lambda: own_s)
        monkeypatch.setattr(system_load, "time", clock)
        write_tree(tmp_path, {"stat": f"cpu {other}\ncpu0 {allowed}\ncpu1 {allowed}\ncpu2 {other}"})
        return system_load.read_cpu_times()

    before = times(0, 0, "0 0 0 0 0 0 0 0 0 0", "0 0 0 0 0 0 0 0 0 0")
    # On each core: 50 ticks of user time, 10 of system time, 20 idle, and 20 stolen.
    after = times(1, 1, "50 0 10 15 5 0 0 20 0 0", "100 0 0 0 0 0 0 0 0 0")
    assert system_load.foreign_cpu_percent(before, after) == 30
    assert system_load.foreign_cpu_percent(before, after._replace(wall_s=0.01)) is None


def test_a_container_limits_the_available_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(system_load, "_MEMORY_INFO", tmp_path / "info")
    monkeypatch.setattr(system_load, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    for limit, expected_mb in {"max": 4096, 2_000_000_000: 2000}.items():
        write_tree(tmp_path, {"info": "MemFree: 9 kB\nMemAvailable:  4000000 kB", "limit": limit})
        assert system_load.available_memory_mb() == expected_mb


def test_stereo_bm_matches_up_to_the_borders():
    pair = shifted_pair(10)
    assert stereo_bm_disparity(*pair, 32).shape == (96, 192)
    assert np.abs(stereo_bm_disparity(*pair, 32)[:, 16:-4] - 10).max() < 0.5
    steps = make_matcher(32).compute(*(padded_grey(view, 32) for view in pair))
    assert (steps[4:-4, 36 + 16 : -8] > 0).mean() > 0.95


def test_ratios_are_taken_within_turns(saved):
    # Ratios of 0.4, 0.5 and 0.6, where the ratio of the medians would be 0.6.
    path = saved(
        "a.json",
        in_turns("sgbm", [100, 10, 20, 50, 50, 50]),
        in_turns("zero", [40, 5, 12], backend="native"),
        in_turns("zero", [80, 10, 24], backend="openvino", precision="int8"),
        in_turns("zero", [100, 100, 100], first=3, backend="openvino", precision="fp32"),
        in_turns("zero-rt", [1, 1, 1], backend="native"),
    )
    results = read_results(path)
    native, other_model = results.rows[1], results.rows[4]
    assert times_sgbm(results, native) == pytest.approx((0.5, 20))
    assert times_reference(results, native, "openvino:int8") == (0.5, 0)
    assert times_reference(results, native, "openvino:fp32") == (0.25, None)
    assert times_reference(results, other_model, "openvino") is None
    options = "--against", "openvino:int8", "--against", "tensorrt"
    cells = succeed_json("bench", "report", path, *options)["rows"][1]
    assert (cells["x SGBM spread %"], cells["x openvino:int8"]) == (20, 0.5)
    outputs = [path.with_suffix(suffix) for suffix in (".md", ".csv")]
    printed = succeed("bench", "report", path, *options, *(f"-o{each}" for each in outputs))
    for text in (printed.stdout, *(each.read_text() for each in outputs)):
        assert "x openvino:int8 spread %" in text
    assert "No case ran on tensorrt" in printed.stderr
    assert "openvino:fp32" in fail("bench", "--against", "openvino:fp64")


@pytest.mark.parametrize(
    ("sgbm_ms", "options", "sign"),
    [
        ([20, 21, 20], {"host_ms": [10, 10, 11], "foreign_cpu_percent": 5}, None),
        ([20, 30, 40], {"host_ms": [10, 15, 20]}, "its time varied by 33%"),
        ([10, 20, 40], {"host_ms": [10, 10, 10]}, "its ratio to SGBM varied by 75%"),
        ([20] * 5, {"host_ms": [10, 10, 60, 10, 10]}, "mean time 100% above its median"),
        ([20] * 3, {"host_ms": [10] * 3, "network_share": 1.2}, "the network alone took 20%"),
        ([20] * 3, {"host_ms": [10] * 3, "foreign_cpu_percent": 40}, "other work took 40%"),
    ],
)
def test_a_disturbed_row_is_flagged_with_its_sign(saved, sgbm_ms, options, sign):
    path = saved("a.json", in_turns("sgbm", sgbm_ms), in_turns("zero", **options))
    results, printed = read_results(path), succeed("bench", "report", path, "--json")
    assert len(find_disturbances(results, results.rows[1])) == bool(sign)
    assert json.loads(printed.stdout)["rows"][1]["Notes"] == (sign and "disturbed")
    assert sign in printed.stderr if sign else not printed.stderr


def test_results_of_release_0_1_0_open_whole_report_and_are_a_baseline(tmp_path):
    old = read_results(RESULTS_OF_0_1_0)
    stored = json.loads(RESULTS_OF_0_1_0.read_text())
    assert old.model_dump(mode="json", exclude_unset=True) == stored
    _, int8, onnx_runtime = succeed_json("bench", "report", RESULTS_OF_0_1_0)["rows"]
    assert (round(int8["x SGBM"], 3), int8["x SGBM spread %"]) == (0.687, None)
    assert int8["Notes"] == "disturbed"
    assert round(onnx_runtime["x SGBM"], 2) == 1.31

    def arguments(ms):
        alike = {"size": old.rows[0].case.size, "bad_percent": 4.36}
        timed = in_turns("sgbm", [100] * 3, **alike), in_turns("zero-rt", [ms] * 3, **alike)
        new = old.model_copy(update={"format_version": 2, "rows": timed})
        (path := tmp_path / "new.json").write_text(new.model_dump_json())
        return "bench", "report", path, "--baseline", RESULTS_OF_0_1_0

    succeed(*arguments(135))
    assert "against 1.31. The baseline's timing was disturbed." in fail(*arguments(160))


def test_a_slip_is_refused_before_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "WorkerProcess", None)
    assert "is a folder" in fail("bench", "-o", tmp_path)
    assert "holds no KITTI" in fail("bench", "--data", tmp_path)
    assert "No such file" in fail("bench", "--baseline", tmp_path / "gone.json")
    assert "Put them after it" in fail("bench", "--json", "report", "a.json")


def test_the_network_alone_copies_nothing_and_waits(device, tiny_onnx):
    subject = open_subject(
        Case(model=str(tiny_onnx), backend="tensorrt", precision="fp32", size=SIZE)
    )
    pair = shifted_pair(width=128, height=64)
    subject.host_call(*pair)()
    device.calls.clear()
    subject.network_call(*pair)()
    assert device.calls == ["cuGraphLaunch", "synchronize"]
    assert subject.profile(*pair).stage_ms == {"features": 0.25}


def test_the_eager_baseline_needs_no_weights():
    subject = open_subject(Case(model="raft-stereo-rt", backend="torch-eager", size=SIZE))
    assert (subject.identity.iterations, subject.identity.sha256) == (7, None)
    assert subject.host_call(*shifted_pair(width=128, height=64))().shape == (1, 64, 128)


def test_the_size_of_a_known_graph():
    x, z = (helper.make_tensor_value_info(n, TensorProto.FLOAT, (1000, 500)) for n in "xz")
    nodes = [helper.make_node("Relu", ["x"], ["y"]), helper.make_node("Relu", ["y"], ["z"])]
    assert graph_size(helper.make_model(helper.make_graph(nodes, "", [x], [z]))) == (2, 2.0)


def test_a_report_merges_machines_and_flags_what_differs(saved):
    here = saved("a.json", row("sgbm", 20), row(ms=10, watts=15))
    there = saved(
        "b.json",
        row(ms=2, size=Size(64, 64), precision="fp16", sha256="b", on_gpu=True),
        label="A100",
    )
    _, ours, theirs = succeed_json("bench", "report", here, there)["rows"]
    assert (ours["x SGBM"], ours["FPS"], ours["J/frame"], ours["Notes"]) == (0.5, 100, 0.15, None)
    assert (theirs["Device"], theirs["x SGBM"]) == ("A100", None)
    assert theirs["Notes"] == "other weights, size, precision"
    drawn = succeed("bench", "report", here, there, "-o", here.with_suffix(".svg"))
    assert "leaves out the rows at 64x64" in drawn.stderr


def test_a_label_stays_text_in_every_format(saved, tmp_path):
    label = '=cmd|"$\\frac{$" <b>[red]x'
    outputs = [tmp_path / f"r.{suffix}" for suffix in ("csv", "md", "svg")]
    path = saved("a.json", row(on_gpu=True), label=label)
    printed = succeed("bench", "report", path, *(f"-o{output}" for output in outputs)).stdout
    assert label in printed
    assert next(csv.DictReader(outputs[0].read_text().splitlines()))["Device"] == f"'{label}"
    assert r'| =cmd\|"\$\\frac{\$" \<b\>\[red\]x |' in outputs[1].read_text()
    assert ElementTree.parse(outputs[2]).getroot().tag.endswith("svg")


def test_a_baseline_fails_a_regression_and_forgives_a_busy_machine(saved):
    baseline = saved("old.json", row("sgbm", 20), row(ms=10))

    def arguments(*rows, **options):
        return "bench", "report", saved("new.json", *rows, **options), "--baseline", baseline

    succeed(*arguments(row("sgbm", 40), row(ms=21)))
    assert "30% slower" in fail(*arguments(row("sgbm", 20), row(ms=13)))
    assert "5.50% bad" in fail(*arguments(row("sgbm", 20), row(bad_percent=5.5)))
    assert "no longer runs" in fail(*arguments(Row(case=row().case, problem="Gone.")))
    assert "shares no case" in fail(*arguments(row(), label="Another board"))


def test_results_as_people_save_them_and_files_that_are_not_results(saved):
    path = saved("a.json", row())
    expected, document = read_results(path), json.loads(path.read_text())
    path.write_bytes(("\ufeff" + json.dumps(document, indent=4).replace("\n", "\r\n")).encode())
    assert read_results(path) == expected
    for text, message in {
        "{": "damaged",
        "[]": "another kind",
        '{"format_version": 3}': "Upgrade",
    }.items():
        path.write_text(text)
        assert message in fail("bench", "report", path)


def test_the_docs_table_is_made_from_the_measured_results():
    sweeps = [read_results(path) for path in sorted(ROOT.glob("bench/results/*.json"))]
    assert sweeps
    assert (ROOT / "docs/results.md").read_text() == as_markdown(sweeps), "run `make results`"


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def rails(chip, *named_milliamps):
    files = {f"sys/class/hwmon/{chip}/name": "ina3221"}
    for channel, (name, milliamps) in enumerate(named_milliamps, 1):
        values = {
            f"in{channel}_label": name,
            f"in{channel}_input": 5000,
            f"curr{channel}_input": milliamps,
        }
        files |= {f"sys/class/hwmon/{chip}/{key}": value for key, value in values.items()}
    return files


def test_an_orin_nx_reports_its_input_rail(tmp_path, monkeypatch):
    write_tree(
        tmp_path,
        rails("hwmon1", ("VDD_IN", 3000), ("VDD_CPU_GPU_CV", 1500), ("VDD_SOC", 700))
        | {
            "sys/class/devfreq/17000000.gpu/cur_freq": 918_000_000,
            "sys/class/thermal/cooling_device0/type": "pwm-fan",
            "sys/class/thermal/cooling_device0/cur_state": 2,
            "sys/class/thermal/cooling_device1/type": "devfreq-17000000.gpu",
            "sys/class/thermal/cooling_device1/cur_state": 0,
            "bin/nvpmodel": "#!/bin/sh\necho 'NV Power Mode: MAXN_SUPER'; echo 2",
        },
    )
    (tmp_path / "bin/nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    probe = sensors.JetsonProbe(tmp_path)
    assert probe() == Sensors(watts=15, gpu_clock_mhz=918, power_mode="MAXN_SUPER", throttled=False)
    write_tree(tmp_path, {"sys/class/thermal/cooling_device1/cur_state": 3})
    assert probe().throttled


def test_an_agx_orin_reports_the_sum_of_its_rails(tmp_path, monkeypatch):
    first = rails("hwmon1", ("VDD_GPU_SOC", 1000), ("VDD_CPU_CV", 400), ("VIN_SYS_5V0", 800))
    second = rails("hwmon2", ("NC", 50), ("VDDQ_VDD2_1V8AO", 200))
    write_tree(tmp_path, first | second | {"var/lib/nvpmodel/status": "pmode:0002 fmode:quiet"})
    monkeypatch.setenv("PATH", "")
    assert sensors.JetsonProbe(tmp_path)() == Sensors(watts=12, power_mode="mode 2")


def test_nvml_gives_what_it_supports(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    used_bytes, milliwatts = iter([1e9, 1.2e9, 1.5e9]), iter([100_000, 200_000])
    reasons = iter([pynvml.nvmlClocksEventReasonGpuIdle, pynvml.nvmlClocksEventReasonSwPowerCap])
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda _: "handle",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=next(used_bytes)),
        "nvmlDeviceGetPowerUsage": lambda _: next(milliwatts),
        "nvmlDeviceGetEnforcedPowerLimit": lambda _: 250_000,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda _: next(reasons),
        "nvmlDeviceGetClockInfo": unsupported,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    probe = sensors.NvmlProbe("0000:01:00.0")
    samples = [probe(), probe()]
    assert not samples[0].throttled
    expected = Sensors(watts=150, gpu_memory_mb=500, power_mode="limit 250 W", throttled=True)
    assert sensors.summarise(samples) == expected
