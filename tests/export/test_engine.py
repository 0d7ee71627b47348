"""The project's builder code against NVIDIA's own parser, builder and bindings, with no GPU."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest

from edgestereo import BackendError, ModelError
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.engine import build_engine
from edgestereo.export.rewriting import convert
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model
from edgestereo.models.torch_models import UntrainedModel
from edgestereo.network.presets import PRESETS
from tests import fake_device
from tests.support import run_python

SIZES = {
    "zero": Size(1242, 375),
    "zero-rt": Size(1280, 720),
    "raft-stereo": Size(160, 64),
    "raft-stereo-rt": Size(160, 64),
}


@pytest.fixture
def _rtx(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", pytest.importorskip("tensorrt_rtx_bindings"))


@cache
def model_named(name):
    return UntrainedModel(name, PRESETS[name], 2) if name.startswith("raft") else load_model(name)


@pytest.mark.slow
@pytest.mark.usefixtures("_rtx")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("name", SIZES)
def test_every_model_builds_in_every_precision(name, precision):
    graph = convert(model_named(name), ExportOptions(precision, SIZES[name], for_gpu=True)).graph
    steps = []
    built = build_engine(graph.SerializeToString(), progress=lambda *step: steps.append(step))
    assert len(built.plan) > 100_000
    assert steps[-1][1] == steps[-1][2]


@pytest.mark.usefixtures("_rtx")
def test_a_size_range_a_workspace_and_a_timing_cache(tiny_onnx):
    sizes = dict.fromkeys(("left", "right"), ((1, 64, 64, 3), (1, 160, 320, 3), (1, 480, 640, 3)))
    for timings in (b"", b"not a timing cache"):
        assert build_engine(
            tiny_onnx.read_bytes(), sizes, workspace_mb=256, timing_cache=timings
        ).plan


@pytest.mark.usefixtures("_rtx")
def test_tensorrts_own_errors_are_shown(tiny_onnx):
    with pytest.raises(ModelError, match=r"(?s)cannot read the graph.*Tang"):
        build_engine(tiny_onnx.read_bytes().replace(b'"\x04Tanh', b'"\x04Tang'))
    with pytest.raises(BackendError, match=r"could not build.*profile"):
        build_engine(tiny_onnx.read_bytes())


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def simulated_names(monkeypatch):
    """Each name that the code can use on the simulated TensorRT, with its arguments."""
    names = {}
    for name, item in vars(fake_device.install(monkeypatch).trt).items():
        if not name.startswith("_"):
            names[name] = None
            members = getattr(item, "__members__", vars(item))
            for member, value in members.items():
                if not member.startswith("_"):
                    names[f"{name}.{member}"] = (
                        parameters(value) if inspect.isfunction(value) else None
                    )
    return names | {"ILogger.Severity.ERROR": None}


def importable_bindings(folder, requirement):
    """The bindings import once libraries of the right names exist, even empty ones."""
    install = ["install", "-q", "--only-binary", ":all:", "--no-deps", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", *install, requirement], check=True)
    module = folder / "tensorrt_bindings/tensorrt.so"
    undefined = re.findall(
        r" U (\w+)$", subprocess.check_output(["nm", "-Du", module], text=True), re.M
    )
    stubs = [name for name in undefined if "Py" not in name and not name.startswith("dl")]
    (source := folder / "stubs.c").write_text(
        "".join(f"void *{n}(void){{return 0;}}\n" for n in stubs)
    )
    needed = subprocess.check_output(["readelf", "-d", module], text=True)
    for library in re.findall(r"libnv\w*\.so\.\d+", needed):
        subprocess.run(
            ["gcc", "-w", "-shared", "-fPIC", "-o", folder / library, source], check=True
        )
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(folder)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "requirement", ["tensorrt-cu12-bindings==10.3.0", "tensorrt-cu13-bindings==11.4.0.106"]
)
def test_the_names_in_use_are_tensorrts(requirement, tmp_path, monkeypatch):
    if sys.platform != "linux" or not all(map(shutil.which, ("gcc", "nm", "readelf"))):
        pytest.skip("needs Linux with gcc and binutils")
    names = simulated_names(monkeypatch)
    code = """
import json, operator, sys, tensorrt_bindings as trt
print(json.dumps({name: operator.attrgetter(name)(trt).__doc__ for name in sys.argv[1:]}))
"""
    ended = run_python(code, *names, env=importable_bindings(tmp_path, requirement))
    assert ended.returncode == 0, ended.stderr
    assert len(names) > 50
    for name, documentation in json.loads(ended.stdout).items():
        if names[name]:
            # pybind11 gives a signature only as a line of the docstring.
            signatures = re.findall(rf"{name.split('.')[-1]}\(self: .*", documentation)
            real = [re.findall(r"(\w+): ", each)[1 : len(names[name]) + 1] for each in signatures]
            assert any(each == names[name] or each[0] == "arg0" for each in real), (name, real)


def test_the_driver_calls_in_use_are_cuda_bindings():
    real = pytest.importorskip("cuda.bindings.driver")
    simulated = vars(fake_device.make_driver(fake_device.Device()))
    for member in simulated.pop("CUstreamCaptureMode"):
        assert int(getattr(real.CUstreamCaptureMode, member.name)) == member.value
    for name, function in simulated.items():
        assert len(parameters(getattr(real, name))) == len(parameters(function))
    assert int(real.CUresult.CUDA_SUCCESS) == 0
