"""An Orin whose power mode takes cores offline, where an old ONNX Runtime must not be imported."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgestereo.export import onnx_runtime
from edgestereo.export.graphs import fix_size, plain_runner
from edgestereo.export.numpy_runner import run_graph
from edgestereo.export.samples import parity_samples
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model
from tests.support import fail, run_python, save_pair

_WITH_NO_IMPORT = """
import json, os, pathlib, sys, pytest

class Abort:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            os.abort()

sys.meta_path.insert(0, Abort())
sys.modules["torch"] = None  # as on a board
from tests import fake_device
from tests.export.test_offline_cores import simulate_orin
from tests.support import succeed_json

os.chdir(sys.argv[1])
simulate_orin(patch := pytest.MonkeyPatch(), pathlib.Path.cwd())
fake_device.install(patch)
commands = (
    "export zero-rt -o a.engine --size 192x96",
    "depth left.png right.png --model a.engine -o disparity.npy",
    "doctor",
)
print(json.dumps([succeed_json(*each.split()) for each in commands]))
"""


def simulate_orin(monkeypatch, folder, online="0-3", version="1.23.2", machine="aarch64"):
    (folder / "online").write_text(f"{online}\n")
    (folder / "present").write_text("0-7\n")
    installed = SimpleNamespace(distributions=lambda name: [SimpleNamespace(version=version)])
    monkeypatch.setattr(onnx_runtime, "_CPUS", folder)
    monkeypatch.setattr(onnx_runtime, "metadata", installed)
    monkeypatch.setattr(onnx_runtime, "platform", SimpleNamespace(machine=lambda: machine))


@pytest.mark.parametrize("safe", [{"online": "0-7"}, {"version": "1.27.0"}, {"machine": "x86_64"}])
def test_only_an_old_version_on_arm_with_offline_cores_is_refused(safe, monkeypatch, tmp_path):
    simulate_orin(monkeypatch, tmp_path, **safe)
    assert onnx_runtime.import_onnxruntime() is sys.modules["onnxruntime"]
    simulate_orin(monkeypatch, tmp_path)
    options = "-o", tmp_path / "a.onnx", "--precision", "int8"
    assert "0-3 of 0-7 are on" in fail("export", "zero-rt", *options)


def test_an_engine_is_built_checked_and_run_and_doctor_works_with_no_import(tmp_path):
    save_pair(tmp_path)
    ended = run_python(_WITH_NO_IMPORT, tmp_path)
    assert ended.returncode == 0, ended.stderr
    exported, depth, doctor = json.loads(ended.stdout)
    assert (exported["precision"], depth["backend"]) == ("fp16", "tensorrt")
    assert 0 < exported["gap"]["mean_px"] < 0.1
    assert np.nanmedian(np.load(tmp_path / "disparity.npy")) == pytest.approx(10, abs=0.3)
    problems = {each["name"]: each["problem"] for each in doctor["backends"]}
    assert (problems["tensorrt"], "nvpmodel" in problems["onnxruntime"]) == (None, True)


def test_numpy_folds_and_runs_a_network_as_onnx_runtime_does(monkeypatch, tmp_path):
    graph, size = load_model("zero").stored_graph(), Size(150, 70)
    (inputs,) = parity_samples(size, 1)
    expected = plain_runner(graph)(inputs)
    simulate_orin(monkeypatch, tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime")
    fixed = fix_size(graph, size)
    assert not {"Shape", "Range", "Mod"} & {node.op_type for node in fixed.graph.node}
    for name, found in plain_runner(fixed)(inputs).items():
        assert found.dtype == expected[name].dtype
        assert np.abs(found - expected[name]).mean() < 1e-3


WINDOW = {"kernel_shape": [3, 2], "pads": [1, 0, 2, 1], "strides": [2, 1]}
ALIGNED = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}


@pytest.mark.parametrize(
    ("operator", "constants", "attributes"),
    [
        ("Conv", [(6, 2, 3, 2), (6,)], WINDOW | {"group": 2, "dilations": [1, 2]}),
        ("Conv", [(3, 4, 3, 3)], {"auto_pad": "SAME_UPPER"}),
        ("AveragePool", [], WINDOW),
        ("AveragePool", [], WINDOW | {"count_include_pad": 1}),
        ("MaxPool", [], WINDOW),
        ("Resize", [None, np.float32([1, 1, 2, 0.5])], {"mode": "linear"}),
        ("Resize", [None, np.float32([1, 1, 2, 3])], {"mode": "nearest"}),
        ("Resize", [None, None, np.int64([2, 4, 5, 17])], ALIGNED),
        ("GatherElements", [np.int32([[[[9, 0, -1]] * 7]])], {"axis": -1}),
    ],
)
def test_an_operator_in_numpy_equals_onnx_runtimes(operator, constants, attributes):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 4, 7, 10), np.float32)
    arrays = [rng.standard_normal(c, np.float32) if isinstance(c, tuple) else c for c in constants]
    names = ["" if each is None else f"c{index}" for index, each in enumerate(arrays)]
    weights = [numpy_helper.from_array(a, n) for a, n in zip(arrays, names, strict=True) if n]
    node = helper.make_node(operator, ["x", *names], ["y"], **attributes)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    body = helper.make_graph([node], "", *ends, weights)
    graph = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", 17)])
    expected = plain_runner(graph)({"x": x})["y"]
    np.testing.assert_allclose(run_graph(graph, {"x": x})["y"], expected, atol=1e-5)
