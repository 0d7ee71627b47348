import logging
import sys

import onnxruntime
import pytest

from edgestereo import BackendError, DepthEstimator, InputError, ModelError
from edgestereo.export.engine import build_engine, import_tensorrt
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
    assert "onnxruntime-gpu[cuda,cudnn]" in caplog.text


@without_gpu
def test_a_tensorrt_for_another_cuda_is_passed_over_with_the_remedy(device, monkeypatch):
    def fail_to_start(logger):
        logger.log(device.trt.ILogger.Severity.ERROR, "CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")

    for name in ("Runtime", "Builder"):
        monkeypatch.setattr(device.trt, name, fail_to_start)
    assert DepthEstimator().backend == "native"
    with pytest.raises(BackendError, match=r"error: 35.*install tensorrt-cu12"):
        DepthEstimator(backend="tensorrt")
    with pytest.raises(BackendError, match="install tensorrt-cu12"):
        build_engine(b"")


def test_a_missing_dla_library_names_its_package(monkeypatch, tmp_path):
    cause = "libnvdla_compiler.so: cannot open shared object file"
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError({cause!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    with pytest.raises(BackendError, match="apt install nvidia-l4t-dla-compiler"):
        import_tensorrt()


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
