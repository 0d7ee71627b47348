"""Which models the native back end takes, and how close it comes to PyTorch."""

import importlib.util
import logging

import numpy as np
import pytest

from edgestereo import BackendError, DepthEstimator, ModelError
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.export.samples import as_inputs
from edgestereo.export.tracing import module_runner
from edgestereo.formats.arrays import Size
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.models.loading import load_model
from edgestereo.models.torch_models import UntrainedModel
from edgestereo.network.presets import PRESETS
from edgestereo.runtime import gpu
from edgestereo.runtime.backends.base import SessionOptions
from edgestereo.runtime.backends.native import library
from edgestereo.runtime.backends.native.backend import NativeBackend
from tests.support import shifted_pair, succeed

pytestmark = pytest.mark.skipif(gpu.has_nvidia_hardware(), reason="auto would take the GPU")
PAIR = shifted_pair(12, width=101, height=70)


def assert_as_pytorch(source, *pairs, reference=None, **options):
    with (
        DepthEstimator(source, **options) as subject,
        DepthEstimator(reference or source, backend="torch", **options) as expected,
    ):
        assert subject.backend == "native"
        for pair in pairs:
            found, wanted = subject.estimate(*pair), expected.estimate(*pair)
            assert np.abs(found.disparity_px - wanted.disparity_px).mean() < 0.001
            assert np.abs(found.confidence - wanted.confidence).mean() < 0.0001


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_real_pairs_at_their_own_odd_and_tiny_sizes(name, data):
    samples = [benchmark.scenes[0].read() for benchmark in find_benchmarks(data)]
    pairs = [(each.left, each.right) for each in samples]
    crops = [np.s_[100:231, 100:433], np.s_[100:117, 100:105], np.s_[100:101, 100:101]]
    pairs += [tuple(view[crop] for view in pairs[-1]) for crop in crops]
    assert_as_pytorch(name, *pairs)


@pytest.mark.parametrize("iterations", [1, 7])
def test_other_iterations(iterations):
    assert_as_pytorch("zero", PAIR, iters=iterations)


def test_a_checkpoint_and_its_exports(tiny_checkpoint, tiny_onnx, tmp_path):
    assert_as_pytorch(tiny_checkpoint, PAIR)
    assert_as_pytorch(tiny_onnx, PAIR, reference=tiny_checkpoint)
    succeed("export", "zero-rt", "-o", fixed := tmp_path / "fixed.onnx", "--size", "101x70")
    assert_as_pytorch(fixed, PAIR, reference="zero-rt")


def test_it_pads_a_frame_as_the_graph_does():
    model, inputs = load_model("zero-rt"), as_inputs(*PAIR)
    found = NativeBackend(SessionOptions(model, Size(101, 70), "fp32")).run(inputs)
    for name, expected in module_runner(model.module())(inputs).items():
        assert np.abs(found[name] - expected).mean() < 0.001


def test_auto_goes_on_for_another_network_or_precision(tmp_path):
    raft = UntrainedModel("raft", PRESETS["raft-stereozero-rt"])
    succeed("export", "zero-rt", "-o", half := tmp_path / "half.onnx", "--precision", "fp16")
    assert DepthEstimator(raft).backend in ("openvino", "onnxruntime")
    assert DepthEstimator(half).backend == "onnxruntime"
    assert DepthEstimator(precision="int8").backend in ("openvino", "onnxruntime")
    with pytest.raises(BackendError, match="only the zero family, and raft has an all-pairs"):
        DepthEstimator(raft, backend="native")


def test_an_overflow_is_an_error_and_not_a_distance():
    model = UntrainedModel("huge", PRESETS["zero-rt"])
    huge = {
        name: each * np.float32(1e12 if each.ndim == 4 else 1)
        for name, each in model.weights().items()
    }
    model.weights = lambda: huge
    with pytest.raises(ModelError, match="not finite"):
        DepthEstimator(model, backend="native").estimate(*PAIR)


@pytest.mark.parametrize("fault", ["not compiled", "compiled from other sources"])
def test_without_its_library_auto_goes_on_and_doctor_gives_the_remedy(fault, monkeypatch, caplog):
    find_spec = importlib.util.find_spec
    if fault == "not compiled":
        monkeypatch.setattr(
            importlib.util,
            "find_spec",
            lambda name: None if "native._" in name else find_spec(name),
        )
    else:
        monkeypatch.setattr(library, "source_checksum", lambda: -1)
    library.load_library.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert DepthEstimator().backend in ("openvino", "onnxruntime")
    assert fault in caplog.text
    verdict = next(line for line in succeed("doctor").stdout.splitlines() if "  native" in line)
    assert fault in verdict
    assert "--force-reinstall" in verdict
