import logging
import sys

import onnxruntime
import pytest

from edgestereo import BackendError, DepthEstimator, InputError, ModelError
from edgestereo.runtime import gpu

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


@without_gpu
def test_with_no_torch_auto_passes_over_a_gpu_that_needs_the_checkpoint_traced(
    device, tiny_checkpoint, monkeypatch
):
    monkeypatch.setitem(sys.modules, "edgestereo.network.checkpoint", None)
    assert DepthEstimator(tiny_checkpoint).backend == "native"
    assert DepthEstimator("zero-rt").backend == "tensorrt"


def test_choices_that_do_not_fit(tiny_onnx):
    with pytest.raises(InputError, match="not a back end"):
        DepthEstimator(backend="cuda")
    with pytest.raises(InputError, match="not a precision"):
        DepthEstimator(precision="half")
    with pytest.raises(BackendError, match="onnxruntime has no bf16"):
        DepthEstimator(backend="onnxruntime", precision="bf16")
    with pytest.raises(ModelError, match="Give the checkpoint"):
        DepthEstimator(tiny_onnx, backend="torch")
