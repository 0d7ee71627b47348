"""One suite for every back end. Those on a real GPU run under `make test-gpu`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgestereo import BackendError, DepthEstimator, InputError
from edgestereo.runtime import gpu
from edgestereo.runtime.backends import onnx_cuda
from edgestereo.runtime.backends.choice import BACKENDS
from edgestereo.runtime.device_arrays import DeviceArray
from tests.support import shifted_pair

MEAN_GAP_PX = {"fp32": 0.002, "fp16": 0.05, "bf16": 0.1, "int8": 0.2}
SETUPS = [
    pytest.param((name, precision), id=f"{name}-{precision}", marks=[pytest.mark.gpu] * kind.on_gpu)
    for name, kind in BACKENDS.items()
    for precision in kind.precisions
] + [
    pytest.param((f"simulated {name}", "fp16"), id=f"simulated-{name}")
    for name in ("tensorrt", "onnxruntime-cuda")
]
PAIR = shifted_pair(12, width=160, height=96)


def simulate_onnx_cuda(monkeypatch):
    """The same bindings and buffers, on ONNX Runtime's CPU device."""
    monkeypatch.setattr(onnx_cuda, "_PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(onnx_cuda, "_DEVICE", "cpu")
    monkeypatch.setattr(gpu, "find_gpu", lambda: gpu.Gpu("Simulated GPU", "8.7", "12.6", ""))


@pytest.fixture(params=SETUPS)
def subject(request, monkeypatch):
    name, precision = request.param
    if name == "simulated tensorrt":
        request.getfixturevalue("device")
    elif name.startswith("simulated"):
        simulate_onnx_cuda(monkeypatch)
    try:
        opened = DepthEstimator("zero-rt", backend=name.split()[-1], precision=precision)
    except BackendError as reason:
        pytest.skip(str(reason))
    with opened:
        yield opened


def test_it_agrees_with_the_reference_frame_after_frame(subject, estimator):
    pairs = [PAIR, shifted_pair(30, width=160, height=96, seed=1), PAIR]
    results = [subject.estimate(*pair) for pair in pairs]
    for pair, result, gt_disparity_px in zip(pairs, results, (12, 30, 12), strict=True):
        expected = estimator.estimate(*pair)
        assert result.disparity_px.dtype == result.confidence.dtype == np.float32
        assert np.median(result.disparity_px) == pytest.approx(gt_disparity_px, abs=0.3)
        gap_px = np.abs(result.disparity_px - expected.disparity_px).mean()
        assert gap_px < MEAN_GAP_PX[subject.precision]
        assert np.abs(result.confidence - expected.confidence).mean() < 0.02
        assert np.mean(result.too_near != expected.too_near) < 0.01
    assert np.array_equal(results[0].disparity_px, results[2].disparity_px)


def test_it_serves_threads_and_new_sizes_until_it_is_closed(subject):
    pairs = [shifted_pair(shift, width=101, height=70) for shift in (4, 8, 12, 16)]
    subject.estimate(*PAIR)
    with ThreadPoolExecutor(2) as pool:
        maps_px = list(pool.map(lambda pair: subject.estimate(*pair).disparity_px, pairs))
    assert {each.shape for each in maps_px} == {(70, 101)}
    for _ in range(2):
        subject.close()
    assert [np.median(each) for each in maps_px] == pytest.approx([4, 8, 12, 16], abs=0.3)
    with pytest.raises(InputError, match="closed"):
        subject.estimate(*PAIR)


@pytest.mark.gpu
def test_a_cuda_back_end_can_run():
    reasons = []
    for kind in (each for each in BACKENDS.values() if each.on_gpu):
        try:
            kind.require()
        except BackendError as reason:
            reasons.append(str(reason))
    assert len(reasons) < 3, "\n".join(reasons)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name, kind in BACKENDS.items() if kind.on_gpu])
def test_views_on_the_gpu_give_disparity_on_the_gpu(name):
    if not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("the views are made with a CUDA build of PyTorch")
    try:
        subject = DepthEstimator("zero-rt", backend=name)
    except BackendError as reason:
        pytest.skip(str(reason))
    with subject, torch.cuda.stream(stream := torch.cuda.Stream()):
        views = [torch.from_numpy(view).cuda() for view in PAIR]
        result = subject.estimate_on_device(*views, stream)
        found_px = torch.as_tensor(result.disparity_px, device="cuda").cpu().numpy()
    assert np.median(found_px) == pytest.approx(12, abs=0.3)


def test_onnx_runtime_reads_device_arrays_in_place(monkeypatch, estimator):
    simulate_onnx_cuda(monkeypatch)
    views = [DeviceArray(view.ctypes.data, view.shape, "|u1") for view in PAIR]
    with DepthEstimator("zero-rt", backend="onnxruntime-cuda", precision="fp32") as subject:
        output = subject.estimate_on_device(*views, stream=5).disparity_px
        interface = output.__cuda_array_interface__
        found_px = np.array(type("Host", (), {"__array_interface__": interface})())
    assert interface["stream"] == 5
    assert found_px == pytest.approx(estimator.estimate(*PAIR).disparity_px, abs=1e-3)


def test_compiled_pytorch_gets_the_network(monkeypatch):
    compiled = []
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "compile", lambda module, **_: compiled.append(module) or module)
    DepthEstimator("zero-rt", backend="torch", compiled=True).estimate(*PAIR)
    assert len(compiled) == 1
    with pytest.raises(InputError, match="Only PyTorch"):
        DepthEstimator(backend="onnxruntime", compiled=True)
