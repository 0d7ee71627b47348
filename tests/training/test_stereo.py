import pytest
import torch

from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.training.batches import BatchLoader
from edgestereo.training.ranks import Ranks
from edgestereo.training.recipe import load_recipe
from edgestereo.training.stereo import StereoTask
from tests.support import (
    fail,
    save_labelled_pairs,
    succeed,
    succeed_json,
)


def test_a_recipe_trains_and_validates_on_rendered_scenes():
    pytest.importorskip("embreex")
    sources = [{"kind": "rendered", "hazard_share": 0.5, "first_scenes": 1}, {"kind": "procedural"}]
    phases = [{"width": 64, "height": 64, "batch": 6}]
    recipe = load_recipe("zero-rt", sources=sources, phases=phases, validation_scenes=1)
    task, cpu = StereoTask(recipe), torch.device("cpu")
    assert task.validate(cpu).summary.endswith("on rendered scenes")
    # The worker is forked from a process that has used the renderer, and must render too.
    batch = next(BatchLoader([task.sample_loader(0)], Ranks(cpu), workers=1).stream())
    assert [each.shape[1:] for each in batch] == [(64, 64, 3)] * 2 + [(1, 64, 64)] * 2
    assert batch[3].dtype == torch.bool
    again = next(BatchLoader([task.sample_loader(0)], Ranks(cpu)).stream())
    torch.testing.assert_close(batch, again, rtol=0, atol=0, equal_nan=True)


def test_fine_tuning_a_bundled_model_names_and_skips_a_corrupt_pair(tmp_path):
    save_labelled_pairs(tmp_path / "mine", count=2)
    (tmp_path / "mine/right/1.png").write_bytes(b"not an image")
    (recipe := tmp_path / "tune.toml").write_text(
        "steps = 3\nvalidation_scenes = 1\nvalidations = 1\n"
        "phases = [{width = 64, height = 64}]\nsources = [{kind = 'pairs', path = 'mine'}]"
    )
    command = "train", recipe, "--validation-data", tmp_path / "mine", "-o", tmp_path / "run"
    assert "--start-from" in fail(*command)
    logged = succeed(*command, "--start-from", "zero-rt").stderr
    assert logged.count("right/1.png") == 1
    assert (logged.count("Before training"), logged.count("on your pairs")) == (1, 2)
    report = succeed_json(*command, "--start-from", "zero-rt")
    assert report["validations"][-1]["epe_px"] < 2
    stages = load_checkpoint(tmp_path / "run/model.safetensors").training
    assert (len(stages) > 1, stages[-1].steps) == (True, 3)
