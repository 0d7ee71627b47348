import shutil
from unittest.mock import Mock

import pytest
import torch

from edgestereo.models.loading import load_model
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.training.recipe import load_recipe
from edgestereo.training.resuming import open_stereo_task
from tests.support import (
    succeed,
)
from tests.training.support import TINY_RECIPE


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_a_models_recipe_starts_from_trained_weights_of_its_network(name, tmp_path):
    task = open_stereo_task(name, tmp_path, None, None)
    assert task.earlier_stages
    assert task.network.spec == load_model(name).spec
    assert load_recipe(name, architecture="raft-stereo").start_from is None


def test_a_recipe_starts_from_the_checkpoint_beside_it(tiny_checkpoint, tmp_path):
    shutil.copy(tiny_checkpoint, tmp_path / "first.safetensors")
    (path := tmp_path / "r.toml").write_text('start_from = "first.safetensors"' + TINY_RECIPE)
    succeed("train", path, "--steps", 1, "-o", tmp_path / "run")
    first = load_checkpoint(tiny_checkpoint).network.features.output.weight
    trained = load_checkpoint(tmp_path / "run/model.safetensors").network.features.output.weight
    assert 0 < (trained - first).abs().max() < 0.001


def test_resuming_reads_the_states_tensors_once(recipe_path, tmp_path, monkeypatch):
    command = "train", recipe_path, "--steps", 1, "-o", tmp_path / "run"
    succeed(*command)
    monkeypatch.setattr(torch, "load", load := Mock(wraps=torch.load))
    assert "finished already" in succeed(*command).stderr
    assert sum(not call.kwargs["mmap"] for call in load.call_args_list) == 1
