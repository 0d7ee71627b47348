import csv
import datetime
import json
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pynvml
import pytest
from onnx import TensorProto, helper

from edgestereo.bench import sensors, worker
from edgestereo.bench.cases import Case, plan_cases
from edgestereo.bench.profiling import graph_size
from edgestereo.bench.records import (
    Accuracy,
    Figures,
    Identity,
    Latency,
    Method,
    Results,
    Row,
    Sensors,
    read_results,
)
from edgestereo.bench.subjects import open_subject
from edgestereo.bench.sweep import drift_percent, run_sweep
from edgestereo.bench.tables import as_markdown
from edgestereo.formats.arrays import Size
from edgestereo.runtime.machine import describe_machine
from tests.support import ROOT, fail, shifted_pair, succeed, succeed_json
from tests.test_evaluation import write_scene

SIZE = Size(128, 64)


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
    assert {case.model for case in standard} == {"sgbm", "zero", "zero-rt"}
    assert {case.size for case in standard} == {(1242, 375)}
    assert not any("torch" in case.backend or case.iterations for case in standard)
    axes = {"precisions": ["fp32", "int8"], "sizes": [SIZE, Size(64, 64)], "iterations": [1, 2]}
    cases = plan_cases(models=["zero"], backends=["openvino"], raft=True, **axes)
    assert len(cases) == 2 * (1 + 4 + 4 * 3)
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
    sgbm, model, missing = results.rows
    figures = model.figures
    assert (figures.identity.precision, len(figures.identity.sha256)) == ("fp32", 64)
    assert figures.host.frames >= 2
    assert 50 < figures.peak_memory_mb < 1000
    assert figures.accuracy["Middlebury"].epe_px == pytest.approx(2.5, abs=0.4)
    assert sgbm.figures.accuracy["Middlebury"].pairs == 1
    assert {"features", "correlation", "upsampling"} < figures.profile.stage_ms.keys()
    assert "Conv" in figures.profile.operator_ms
    assert (missing.case.model, missing.figures) == ("gone.onnx", None)
    assert "No such file" in missing.problem
    assert all(words in succeed("bench", "report", path).stdout for words in ("nodes", "Not run"))


def test_a_case_whose_process_dies_is_a_row(monkeypatch):
    run = subprocess.run
    dying = [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]
    monkeypatch.setattr(subprocess, "run", lambda _, **options: run(dying, **options))
    (only,) = run_sweep([Case(model="sgbm", backend="opencv", size=SIZE)], duration_s=0).rows
    assert "status -9" in only.problem


def test_a_slip_is_refused_before_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    assert "is a folder" in fail("bench", "-o", tmp_path)
    assert "holds no KITTI" in fail("bench", "--data", tmp_path)
    assert "No such file" in fail("bench", "--baseline", tmp_path / "gone.json")
    assert "Put them after it" in fail("bench", "--json", "report", "a.json")


def test_the_network_alone_copies_nothing_and_waits(device, tiny_onnx):
    subject = open_subject(
        Case(model=str(tiny_onnx), backend="tensorrt", precision="fp32", size=SIZE)
    )
    pair = shifted_pair(width=128, height=64)
    with subject.network_call(*pair) as call:
        device.calls.clear()
        call()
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
        '{"format_version": 2}': "Upgrade",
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
