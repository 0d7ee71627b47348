import importlib.util
import logging
import sys

import onnxruntime
import pytest

from edgestereo import BackendError, DepthEstimator, InputError, ModelError
from edgestereo.doctor import problems
from edgestereo.runtime import gpu
from edgestereo.runtime.backends.onnx_cpu import OnnxCpuBackend
from tests.support import invoke, run_python, succeed, succeed_json

without_gpu = pytest.mark.skipif(gpu.has_nvidia_hardware(), reason="needs a machine with no GPU")


@pytest.fixture
def unusable_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "find_gpu", lambda: gpu.Gpu("Simulated GPU", "8.7", "12.6", ""))
    monkeypatch.setitem(sys.modules, "tensorrt", None)


@without_gpu
@pytest.mark.parametrize("name", ["tensorrt", "onnxruntime-cuda", "torch-cuda"])
def test_a_named_back_end_is_never_replaced(name):
    with pytest.raises(BackendError, match=f"{name} cannot run here.*driver"):
        DepthEstimator(backend=name)


@without_gpu
def test_auto_says_what_it_took(caplog, tiny_checkpoint):
    with caplog.at_level(logging.INFO):
        chosen = DepthEstimator().backend
    assert chosen == "native"
    assert [record.levelname for record in caplog.records] == ["INFO"]
    assert f"zero on {chosen}" in caplog.text
    assert DepthEstimator(tiny_checkpoint).backend == chosen
    assert DepthEstimator(iters=1).backend == chosen


@without_gpu
def test_auto_warns_of_a_gpu_left_idle(unusable_gpu, caplog):
    assert DepthEstimator().backend == "native"
    assert "has an NVIDIA GPU" in caplog.text
    assert "edgestereo[tensorrt]" in caplog.text


@without_gpu
def test_onnx_runtimes_real_fall_back_to_the_cpu_is_an_error(unusable_gpu):
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs the onnxruntime-gpu wheel")
    with pytest.raises(BackendError, match=r"(fell back to the CPU|cannot use the GPU).*cudnn"):
        DepthEstimator(backend="onnxruntime-cuda")


def test_choices_that_do_not_fit(tiny_onnx):
    with pytest.raises(InputError, match="not a back end"):
        DepthEstimator(backend="cuda")
    with pytest.raises(InputError, match="not a precision"):
        DepthEstimator(precision="half")
    with pytest.raises(BackendError, match="onnxruntime has no bf16"):
        DepthEstimator(backend="onnxruntime", precision="bf16")
    with pytest.raises(ModelError, match="Give the checkpoint"):
        DepthEstimator(tiny_onnx, backend="torch")


def test_openvino_is_loaded_without_its_telemetry():
    if not importlib.util.find_spec("openvino"):
        pytest.skip("needs openvino")
    code = """
import sys, edgestereo
edgestereo.DepthEstimator(backend="openvino")
print("openvino" in sys.modules, [name for name in sys.modules if "openvino_telemetry" in name])
"""
    assert run_python(code).stdout == "True []\n"


@without_gpu
def test_doctor_gives_each_back_ends_verdict():
    report = succeed_json("doctor", "--check")
    backends = {each["name"]: each for each in report["backends"]}
    assert list(backends)[:4] == ["tensorrt", "onnxruntime-cuda", "native", "openvino"]
    assert "driver" in backends["tensorrt"]["problem"]
    assert max(backends[name]["gap_px"] for name in ("native", "onnxruntime")) < 0.001
    assert report["machine"]["gpu"] is None


@without_gpu
def test_doctor_states_a_shared_cause_once():
    text = succeed("doctor").stdout
    assert (text.count("No NVIDIA GPU answers"), text.count("no: as for tensorrt")) == (1, 2)


@without_gpu
def test_doctor_fails_on_a_back_end_that_is_wrong(monkeypatch):
    run = OnnxCpuBackend.run
    monkeypatch.setattr(
        OnnxCpuBackend, "run", lambda *given: {name: x + 1 for name, x in run(*given).items()}
    )
    result = invoke("doctor", "--check")
    assert result.exit_code == 1
    assert "FAILED: zero-rt in fp32 is off by 1 px" in result.stdout


@without_gpu
def test_doctor_on_a_jetson_with_clashing_wheels(monkeypatch, tmp_path):
    release = tmp_path / "nv_tegra_release"
    release.write_text("# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic\n")
    monkeypatch.setattr(gpu, "TEGRA_RELEASE", release)
    twins = ("onnxruntime", "onnxruntime-gpu")
    monkeypatch.setattr(problems, "installed_version", lambda name: name in twins and "1")
    text = succeed("doctor").stdout
    assert "JetPack: 6 (L4T 36.4.3)" in text
    assert "pip uninstall onnxruntime-gpu onnxruntime && pip install onnxruntime-gpu" in text
    assert "present but out of reach" in text
    assert ("CSI cameras need" in text) == ("without GStreamer" in text)
