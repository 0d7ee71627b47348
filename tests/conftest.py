import importlib.util
import os
import runpy
import sys

import numpy as np
import pytest
from hypothesis import settings

from edgestereo import DepthEstimator, ModelError
from edgestereo.cli.terminal import printable
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.spec import ArchitectureSpec
from tests import fake_device
from tests.support import TINY_ARCHITECTURE, real_data, succeed

# Some tests import ONNX Runtime themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")
# On small tensors, threads mostly wait for each other, above all on a busy machine.
if importlib.util.find_spec("torch"):
    importlib.import_module("torch").set_num_threads(1)

# These start first, so that no worker is left alone with one of them at the end.
_LONGEST_GROUPS = ("test_containers", "test_install", "native", "test_arm", "test_jetson_page")


def _group(item):
    """Tests that share costly fixtures: a file's, and those that compile the kernels' harness."""
    return "native" if item.path.parent.name == "native" else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group(item)))
        items.sort(key=lambda item: _group(item) not in _LONGEST_GROUPS)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker cannot send a report whose captured log holds a file name that is not UTF-8."""
    report = yield
    report.sections = [(title, printable(text)) for title, text in report.sections]
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGESTEREO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _exact_floats():
    """Training turns subnormal numbers off for its process, and Hypothesis needs them."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGESTEREO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data():
    return real_data()


@pytest.fixture(scope="session")
def estimator():
    with DepthEstimator("zero-rt", backend="onnxruntime") as opened:
        yield opened


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    torch = pytest.importorskip("torch")
    from edgestereo.network.checkpoint import Checkpoint, save_checkpoint
    from edgestereo.network.model import StereoNetwork

    torch.manual_seed(0)
    network = StereoNetwork(ArchitectureSpec.model_validate(TINY_ARCHITECTURE))
    # One pass sets the running statistics, without which random weights saturate.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(*torch.randint(256, (2, 2, 64, 64, 3), dtype=torch.uint8))
    path = tmp_path_factory.mktemp("tiny") / "tiny.safetensors"
    save_checkpoint(path, Checkpoint(network))
    return path


@pytest.fixture(scope="session")
def tiny_onnx(tiny_checkpoint):
    succeed("export", tiny_checkpoint, "-o", path := tiny_checkpoint.with_suffix(".onnx"))
    return path


class RaftReference:
    """The original's keys filled with seeded numbers, and what its own code gave for them."""

    def __init__(self, folder, scratch):
        self._folder, self._scratch = folder, scratch
        self.state = runpy.run_path(str(folder / "make_checkpoint.py"))["seeded_state"]

    def checkpoint(self, variant):
        path = self._scratch / f"{variant}.pth"
        if not path.exists():
            pytest.importorskip("torch").save(self.state(variant), path)
        return path

    def outputs(self, variant):
        return np.load(self._folder / f"{variant}.npz")


@pytest.fixture(scope="session")
def raft(data, tmp_path_factory):
    folder = data.parent / "reference/raft-stereo"
    if not folder.is_dir():
        pytest.skip("there is no reference/raft-stereo beside EDGESTEREO_TEST_DATA")
    pytest.importorskip("torch")
    return RaftReference(folder, tmp_path_factory.mktemp("raft"))


@pytest.fixture
def device(monkeypatch):
    """A simulated GPU. The test fails if the code misused it, or left anything on it."""
    simulated = fake_device.install(monkeypatch)
    yield simulated
    simulated.check_clean()


@pytest.fixture(scope="session")
def imagenet():
    from edgestereo.models.pretrained import imagenet_weights

    try:
        imagenet_weights("resnet18")
    except ModelError as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def retrieval_onnx(tmp_path_factory):
    """A small retrieval model, with random weights."""
    from edgestereo.models.pretrained import initial_extractor
    from edgestereo.network.checkpoint import RetrievalCheckpoint, save_checkpoint

    spec = DescriptorSpec(backbone="resnet18", method="lr", size=(96, 64))
    path = tmp_path_factory.mktemp("extractor") / "small.safetensors"
    save_checkpoint(path, RetrievalCheckpoint(initial_extractor(spec, imagenet=False)))
    succeed("export", path, "-o", path.with_suffix(".onnx"))
    return path.with_suffix(".onnx")
