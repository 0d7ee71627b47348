"""One suite for every back end. Those on a real GPU run under `make test-gpu`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from threading import get_ident

import numpy as np
import pytest

from edgestereo import BackendError, DepthEstimator, InputError
from edgestereo.export.samples import as_inputs
from edgestereo.models.loading import load_model
from edgestereo.runtime.backends import onnx_cuda
from edgestereo.runtime.backends.registry import BACKENDS
from edgestereo.runtime.device_arrays import DeviceArray
from edgestereo.runtime.session import Session
from tests.fake_device import simulate_onnx_cuda
from tests.support import shifted_pair

# PyTorch, where it is installed. The other two share no arithmetic with each other: `native` reads
# the checkpoint's weights, and ONNX Runtime the exported graph.
REFERENCES = "torch", "native", "onnxruntime"
MEAN_ERROR = {"fp32": 0.002, "fp16": 0.05, "bf16": 0.1, "int8": 0.2}
SETUPS = [
    pytest.param((name, precision), id=f"{name}-{precision}", marks=[pytest.mark.gpu] * kind.on_gpu)
    for name, kind in BACKENDS.items()
    for precision in kind.precisions
] + [
    pytest.param((f"simulated {name}", "fp16"), id=f"simulated-{name}")
    for name in ("tensorrt", "onnxruntime-cuda")
]
PAIR = shifted_pair(12, width=160, height=96)
# By true disparity. The last is nearer than the range, so that `too_near` is high in one frame.
FRAMES = {
    12: as_inputs(*PAIR),
    30: as_inputs(*shifted_pair(30, width=160, height=96, seed=1)),
    None: as_inputs(*shifted_pair(300, width=160, height=96)),
}


@pytest.fixture(params=SETUPS)
def subject(request, monkeypatch):
    name, precision = request.param
    if name == "simulated tensorrt":
        request.getfixturevalue("device")
    elif name.startswith("simulated"):
        simulate_onnx_cuda(monkeypatch)
    try:
        opened = Session(load_model("zero-rt"), name.split()[-1], precision)
    except BackendError as reason:
        pytest.skip(str(reason))
    with opened:
        yield opened


@cache
def reference_outputs(subject_name):
    """Return the FP32 outputs for `FRAMES` of the first reference that is not the subject."""
    for name in REFERENCES:
        if name != subject_name:
            with suppress(BackendError), Session(load_model("zero-rt"), name, "fp32") as session:
                return [session.run(inputs) for inputs in FRAMES.values()]
    pytest.skip("no other back end can run here")


def test_it_agrees_with_the_reference_frame_after_frame(subject):
    *results, again = (subject.run(inputs) for inputs in [*FRAMES.values(), FRAMES[12]])
    reference = reference_outputs(subject.backend.name)
    for gt_disparity_px, found, expected in zip(FRAMES, results, reference, strict=True):
        assert {name: (each.dtype, each.shape) for name, each in found.items()} == dict.fromkeys(
            ["disparity", "confidence", "too_near"], (np.float32, (1, 96, 160))
        )
        errors = {name: np.abs(found[name] - expected[name]).mean() for name in expected}
        # With no true match, all matches tie, and rounding moves the probabilities further.
        limit = MEAN_ERROR[subject.precision] / (2 if gt_disparity_px is None else 4)
        assert max(errors["confidence"], errors["too_near"]) < limit
        if gt_disparity_px is not None:
            assert np.median(found["disparity"]) == pytest.approx(gt_disparity_px, abs=0.3)
            assert errors["disparity"] < MEAN_ERROR[subject.precision]
    assert np.array_equal(results[0]["disparity"], again["disparity"])


def test_it_serves_threads_and_new_sizes_until_it_is_closed(subject):
    pairs = [as_inputs(*shifted_pair(shift, width=101, height=70)) for shift in (4, 8, 12, 16)]
    subject.run(FRAMES[12])
    with ThreadPoolExecutor(2) as pool:
        maps_px = [outputs["disparity"] for outputs in pool.map(subject.run, pairs)]
    assert {each.shape for each in maps_px} == {(1, 70, 101)}
    for _ in range(2):
        subject.close()
    assert [np.median(each) for each in maps_px] == pytest.approx([4, 8, 12, 16], abs=0.3)
    with pytest.raises(InputError, match="closed"):
        subject.run(FRAMES[12])


@pytest.mark.gpu
def test_a_cuda_back_end_can_run():
    reasons = []
    for kind in (each for each in BACKENDS.values() if each.on_gpu):
        try:
            kind.check()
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


def test_onnx_runtime_reads_device_arrays_in_place(monkeypatch):
    simulate_onnx_cuda(monkeypatch)
    views = [DeviceArray(view.ctypes.data, view.shape, "|u1") for view in PAIR]
    with DepthEstimator("zero-rt", backend="onnxruntime-cuda", precision="fp32") as subject:
        output = subject.estimate_on_device(*views, stream=5).disparity_px
        interface = output.__cuda_array_interface__
        found_px = np.array(type("Host", (), {"__array_interface__": interface})())
    assert interface["stream"] == 5
    assert np.abs(found_px - reference_outputs("onnxruntime")[0]["disparity"]).mean() < 0.002


def test_onnx_runtimes_cuda_graph_has_one_thread_and_its_loader_prints_nothing(
    monkeypatch, capsys, tiny_onnx
):
    simulate_onnx_cuda(monkeypatch)
    threads, run = set(), onnx_cuda._BoundSession.run
    monkeypatch.setattr(
        onnx_cuda._BoundSession, "run", lambda bound: threads.add(get_ident()) or run(bound)
    )
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: print("Failed to load"), raising=False)
    with DepthEstimator(tiny_onnx, backend="onnxruntime-cuda", precision="fp32") as subject:
        subject.estimate(*PAIR)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(subject.estimate, *PAIR).result()
    assert len(threads) == 1
    assert capsys.readouterr().out == ""


def test_compiled_pytorch_gets_the_network(monkeypatch):
    compiled = []
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "compile", lambda module, **_: compiled.append(module) or module)
    DepthEstimator("zero-rt", backend="torch", compiled=True).estimate(*PAIR)
    assert len(compiled) == 1
    with pytest.raises(InputError, match="Only PyTorch"):
        DepthEstimator(backend="onnxruntime", compiled=True)
