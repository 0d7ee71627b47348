import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from edgestereo import InputError, ModelError
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.training import loop
from edgestereo.training.recipe import OptimizerRecipe, load_recipe
from edgestereo.training.run_folder import load_state
from edgestereo.training.stereo import StereoTask
from edgestereo.training.trainer import Trainer
from tests.support import (
    ROOT,
    files_under,
)
from tests.training.support import tiny_recipe, train, weights


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(recipe_path, tmp_path):
    def command(name):
        options = ["--steps", "60", "--threads", "1", "--device", "cpu", "-o", tmp_path / name]
        return [sys.executable, "-m", "edgestereo", "train", recipe_path, *options]

    unbroken = subprocess.Popen(command("unbroken"), cwd=ROOT)
    with subprocess.Popen(command("killed"), cwd=ROOT) as process:
        while not (tmp_path / "killed/model.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert 0 < load_state(tmp_path / "killed").steps < 60
    log = subprocess.run(command("killed"), cwd=ROOT, capture_output=True, text=True).stderr
    assert unbroken.wait() == 0
    assert all(words in log for words in ("Resuming at step", " left", "validation EPE"))
    assert torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "unbroken"))
    assert not any("unfinished" in name for name in files_under(tmp_path))


def test_a_budget_in_minutes_and_a_second_stage(recipe_path, tmp_path):
    first = train(load_recipe(recipe_path, minutes=0.005), tmp_path / "a", device="cpu")
    assert first.seconds >= 0.3
    start = tmp_path / "a/model.safetensors"
    train(load_recipe(recipe_path, steps=1, seed=4), tmp_path / "b", start_from=start, device="cpu")
    stages = load_checkpoint(tmp_path / "b/model.safetensors").training
    assert [(each.steps, each.recipe["seed"]) for each in stages] == [(first.steps, 0), (1, 4)]
    assert 0 < (weights(tmp_path / "a") - weights(tmp_path / "b")).abs().max() < 0.01
    with pytest.raises(InputError, match="another architecture"):
        train(load_recipe("zero", steps=1), tmp_path / "c", start_from=start)


def test_a_folder_is_never_trained_over(recipe_path, tmp_path):
    recipe, folder = load_recipe(recipe_path, steps=1), tmp_path / "run"
    train(recipe, folder, device="cpu")
    before = weights(folder)
    with pytest.raises(InputError, match="steps changed"):
        train(load_recipe(recipe_path, steps=2), folder)
    with FileLock(folder / ".lock"), pytest.raises(Exception, match="Another run"):
        train(recipe, folder)
    (folder / "state.pt").write_bytes((folder / "state.pt").read_bytes()[:999])
    with pytest.raises(ModelError, match="--start-from"):
        train(recipe, folder)
    (folder / "state.pt").unlink()
    with pytest.raises(InputError, match="no state"):
        train(recipe, folder)
    assert torch.equal(weights(folder), before)


def test_a_run_that_diverges_keeps_its_last_finite_checkpoint(recipe_path, tmp_path):
    recipe = load_recipe(recipe_path).model_copy(
        update={"optimizer": OptimizerRecipe(learning_rate=1e30)}
    )
    with pytest.raises(ModelError, match="diverged"):
        train(recipe, tmp_path, device="cpu")
    assert weights(tmp_path).isfinite().all()


def test_curves_and_pictures_reach_tensorboard(recipe_path, tmp_path):
    state = train(load_recipe(recipe_path), tmp_path, device="cpu")
    events = EventAccumulator(str(tmp_path / "curves")).Reload()
    assert [each.step for each in events.Scalars("training/loss")] == [10]
    found = [each.value for each in events.Scalars("validation/epe_px")]
    assert found == pytest.approx([each["epe_px"] for each in state.validations])
    picture = events.Images("view, truth and estimate/0")[-1]
    assert (picture.width, picture.height) == (3 * 384, 192)


def test_a_run_with_replays_and_rare_syncs_resumes_exactly(as_on_a_gpu, tmp_path):
    def run(name, report=lambda _: None):
        recipe = tiny_recipe(validations=2)
        return loop.train(StereoTask(recipe), recipe, tmp_path / name, device="cpu", report=report)

    def interrupt(progress):
        assert "nan" not in progress.description
        if progress.fraction == 6 / 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("stopped", interrupt)
    assert loop.load_state(tmp_path / "stopped").steps == 4
    resumed, unbroken = run("stopped"), run("unbroken")
    assert [each["steps"] for each in resumed.validations] == [4, 7]
    networks = resumed.trainer["network"], unbroken.trainer["network"]
    torch.testing.assert_close(*networks, rtol=0, atol=0)


def test_rare_syncs_still_count_every_non_finite_step(as_on_a_gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_MAX_NON_FINITE_IN_A_ROW", 6)
    monkeypatch.setattr(Trainer, "step", lambda *_: torch.tensor(torch.nan))
    recipe = tiny_recipe(steps=100)
    with pytest.raises(ModelError, match="diverged by step 8"):
        loop.train(StereoTask(recipe), recipe, tmp_path, device="cpu")
