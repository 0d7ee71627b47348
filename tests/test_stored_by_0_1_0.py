"""Files that release 0.1.0 wrote, in tests/fixtures/0.1.0.

The run is of a tiny network, and stopped at step 40 of 42. The ONNX file and the engine are exports
of its checkpoint, and `outputs.npy` is what that gave. The recordings are of two frames of a wall.
"""

import json
import shutil

import cv2
import numpy as np
import pytest

from edgestereo import DepthEstimator, load_rig
from edgestereo.export.samples import as_inputs
from edgestereo.formats.images import read_image
from edgestereo.geometry.calibration.opencv import encode_rig
from edgestereo.models.loading import load_model
from edgestereo.network.architecture_file import read_architecture_file
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.runtime.session import Session
from edgestereo.training.run_folder import load_state
from tests.live_support import QUICK, RIG, save_video, wall_frames
from tests.support import ROOT, TINY_ARCHITECTURE, fail, files_under, shifted_pair, succeed

FIXTURES = ROOT / "tests/fixtures/0.1.0"
MODEL = FIXTURES / "run/model.safetensors"
PAIR = shifted_pair(7, width=75, height=64)


@pytest.fixture
def stopped_run(tmp_path):
    return shutil.copytree(MODEL.parent, tmp_path / "run")


def assert_gives_the_stored_outputs(path, backend):
    disparity_px, confidence = np.load(FIXTURES / "outputs.npy")
    with Session(load_model(path), backend, "fp32") as session:
        outputs = session.run(as_inputs(*PAIR))
    assert np.abs(outputs["disparity"].clip(0) - disparity_px.clip(0)).mean() < 0.001
    assert np.abs(outputs["confidence"] - confidence).mean() < 0.0001


@pytest.mark.parametrize("backend", ["native", "onnxruntime", "torch"])
def test_a_checkpoint_gives_the_outputs_that_it_gave(backend):
    assert_gives_the_stored_outputs(MODEL, backend)
    assert not DepthEstimator(MODEL, backend=backend).estimate(*PAIR).too_near.any()


def test_an_onnx_file_has_its_checkpoints_card_and_outputs_and_exports_again(tmp_path):
    path = FIXTURES / "model.onnx"
    assert load_model(path).card == load_model(MODEL).card
    assert_gives_the_stored_outputs(path, "auto")
    succeed("export", path, "-o", tmp_path / "fixed.onnx", "--size", "75x64")
    assert_gives_the_stored_outputs(tmp_path / "fixed.onnx", "onnxruntime")


def test_an_engine_has_its_whole_card_and_its_checkpoints_outputs(device):
    stored = json.loads((FIXTURES / "model.engine.json").read_text())
    assert load_model(FIXTURES / "model.engine").engine_card.model_dump(mode="json") == stored
    assert_gives_the_stored_outputs(FIXTURES / "model.engine", "auto")
    assert device.builds == 0


@pytest.mark.parametrize(
    ("name", "focal_px", "doffs_px", "centre_px"),
    [
        *((f"raw.{suffix}", 522, 0, (324.109, 240.003)) for suffix in ("yaml", "json", "xml")),
        ("rectified.yaml", 500, 5, (310.5, 242)),
    ],
)
def test_a_rig_keeps_every_value(name, focal_px, doffs_px, centre_px):
    rig = load_rig(path := FIXTURES / "rigs" / name)
    expected = pytest.approx((focal_px, 0.12, doffs_px, *centre_px, 640, 480), abs=1e-3)
    assert (rig.focal_px, rig.baseline_m, rig.doffs_px, *rig.centre_px, *rig.size) == expected
    stored = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    again = cv2.FileStorage(encode_rig(rig, ".yaml").decode(), cv2.FILE_STORAGE_MEMORY)
    matrices = ["P1", "P2", *["K1", "D1", "R1", "K2", "D2", "R2", "R", "T"] * ("raw" in name)]
    for key in matrices:
        assert again.getNode(key).mat() == pytest.approx(stored.getNode(key).mat(), abs=1e-9), key


def continued(name, command, folder):
    """Add two frames to a copy of a recording, and check that it lost and changed nothing."""
    copy = shutil.copytree(FIXTURES / name, folder / name)
    video = save_video(folder / "more.avi", wall_frames(width=96, height=64), 2)
    succeed(command[0], video, *command[1:], copy)
    for file in files_under(FIXTURES / name):
        assert (copy / file).read_bytes().startswith((FIXTURES / name / file).read_bytes()), file
    rows = (copy / "timestamps.csv").read_text().splitlines()[1:]
    assert [int(row.split(",")[0]) for row in rows] == [0, 1, 2, 3]
    return copy


def test_a_depth_recording_gives_its_rig_and_is_continued(tmp_path):
    folder = continued("depth-recording", ("live", *QUICK, *RIG, "--record"), tmp_path)
    rig = load_rig(folder)
    assert (rig.focal_px, rig.baseline_m, rig.size) == (500, pytest.approx(0.1), (96, 64))
    depths_mm = [np.median(read_image(folder / f"depth/00000{n}.png")) for n in range(4)]
    assert depths_mm == pytest.approx([5000] * 4, rel=0.03)


def test_a_pair_recording_replays_with_its_times_and_is_continued(tmp_path, estimator):
    with estimator.stream(FIXTURES / "pair-recording") as stream:
        frames = list(stream)
    assert [frame.timestamp_ns for frame in frames] == [0, 10**8]
    assert [np.median(frame.disparity_px) for frame in frames] == pytest.approx([10, 10], abs=0.3)
    folder = continued("pair-recording", ("capture", "-o"), tmp_path)
    assert files_under(folder / "right") == [f"00000{n}.png" for n in range(4)]


def test_an_architecture_file_keeps_its_network_iterations_and_origin():
    best = read_architecture_file(FIXTURES / "best.json")
    assert best.architecture == ArchitectureSpec.model_validate(TINY_ARCHITECTURE)
    assert best.training_iterations == (1,)
    assert best.found_by == json.loads((FIXTURES / "best.json").read_text())["found_by"]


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
