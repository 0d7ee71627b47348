"""Files that release 0.1.0 wrote. The run is of a tiny network, and stopped at step 40 of 42."""

import json
import shutil

import numpy as np
import pytest

from edgestereo import DepthEstimator
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.training.run_folder import load_state
from tests.support import ROOT, fail, shifted_pair, succeed

FIXTURES = ROOT / "tests/fixtures"
MODEL = FIXTURES / "run-0.1.0/model.safetensors"


@pytest.fixture
def stopped_run(tmp_path):
    return shutil.copytree(MODEL.parent, tmp_path / "run")


@pytest.mark.parametrize("backend", ["native", "onnxruntime", "torch"])
def test_a_checkpoint_gives_the_outputs_that_it_gave(backend):
    disparity_px, confidence = np.load(FIXTURES / "outputs-0.1.0.npy")
    result = DepthEstimator(MODEL, backend=backend).estimate(*shifted_pair(7, width=75, height=64))
    assert np.abs(result.disparity_px - disparity_px.clip(0)).mean() < 0.001
    assert np.abs(result.confidence - confidence).mean() < 0.0001
    assert not result.too_near.any()


@pytest.mark.parametrize(
    "command",
    [("zero",), ("longer", "--start-from", "zero"), ("procedural", "--architecture", "zero-rt")],
)
def test_a_run_resumes_though_the_names_in_its_command_now_mean_more(stopped_run, command):
    succeed("train", *command, "--threads", 1, "-o", stopped_run)
    network, (stage,) = load_checkpoint(stopped_run / "model.safetensors")
    assert (stage.steps, network.spec) == (42, load_checkpoint(MODEL).network.spec)


def test_a_users_recipe_that_names_a_bundled_network_resumes_unless_it_changed(
    stopped_run, tmp_path
):
    text = """
architecture = "zero"
steps = 42
validations = 1
validation_scenes = 1
checkpoint_every_s = 0
optimizer = {learning_rate = 0.02}
phases = [{width = 64, height = 64, batch = 2, max_disparity_px = 16}]
"""
    (recipe := tmp_path / "mine.toml").write_text(text.replace("0.02", "0.01"))
    assert "optimizer changed" in fail("train", recipe, "-o", stopped_run)
    assert "seed changed" in fail("train", "zero", "--seed", 5, "-o", stopped_run)
    recipe.write_text(text)
    succeed("train", recipe, "--threads", 1, "-o", stopped_run)
    assert load_state(stopped_run).steps == 42


def test_a_study_keeps_its_back_end_its_confidence_head_and_its_results(tmp_path):
    """It holds two candidates timed on ONNX Runtime, of which the first was trained for a step."""
    shutil.copy(FIXTURES / "0.1.0/study.db", tmp_path)
    options = "--objective", "latency", "--size", "64x64", "--trials", 2
    succeed("search", "--family", "zero-rt", *options, "-o", tmp_path)
    best = json.loads((tmp_path / "best.json").read_text())
    assert best["found_by"]["settings"]["timing"]["backend"] == "onnxruntime"
    assert best["architecture"]["confidence"] == {"width": 16}
    winner = best["found_by"]["winner"]
    assert (winner["parameters"], winner["latency_ms"]) == (278_563, 2.051)
    assert winner["bad_percent"] == pytest.approx(58.26, abs=0.01)
