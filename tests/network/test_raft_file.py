"""Finding the weights and the settings in a checkpoint. One tensor stands for a network."""

import json
from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from edgestereo import InputError, ModelError
from edgestereo.network.raft_file import read_raft_file

KEY = "cnet.conv1.weight"


def state(value, prefix=""):
    return {prefix + KEY: torch.tensor([float(value)])}


@pytest.fixture
def read(tmp_path):
    def read(stored, weights=None):
        torch.save(stored, tmp_path / "run.pth")
        return read_raft_file(tmp_path / "run.pth", weights)

    return read


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "model.module._orig_mod."])
def test_a_prefix_is_removed_in_both_formats(read, tmp_path, prefix):
    save_file(state(1, prefix), path := tmp_path / "run.safetensors")
    assert read_raft_file(path) == read(state(1, prefix)) == (state(1), {})


def test_a_compiled_part_and_a_list_are_read(read):
    assert read([{"cnet._orig_mod.conv1.weight": torch.ones(1)}, 5]).state == state(1)


@pytest.mark.parametrize(
    ("stored", "first", "second"),
    [
        ({"model": state(1, "module."), "ema": state(2)}, "model", "ema"),
        (
            {"state_dict": state(1, "net.") | state(2, "ema.module.")},
            "state_dict.net",
            "state_dict.ema",
        ),
        (state(1) | state(2, "ema."), "top", "ema"),
        ({"ema": {"shadow": state(2)}, "model": state(1)}, "model", "ema.shadow"),
    ],
)
def test_one_of_several_sets_is_chosen_by_name(read, caplog, stored, first, second):
    assert (read(stored, first).state, read(stored, second).state) == (state(1), state(2))
    assert not caplog.text
    assert read(stored).state == state(1)
    assert f"Taking the first, {first}." in caplog.text
    assert f"run.pth#{second}" in caplog.text
    with pytest.raises(InputError, match=f"no weights named 'best'. It has {first}, {second}"):
        read(stored, "best")


@pytest.mark.parametrize("kind", [dict, Namespace, SimpleNamespace])
def test_settings_are_found_in_any_container(read, kind):
    args = kind(slow_fast_gru=np.bool_(True), valid_iters=torch.tensor(9), corr_radius=None, lr=1)
    stored = {"model": state(1), "hyper_parameters": {"args": args}}
    stored["itself"] = stored
    assert read(stored).settings == {"slow_fast_gru": [True], "valid_iters": [9]}


def test_settings_are_found_in_safetensors_metadata(tmp_path):
    metadata = {
        "slow_fast_gru": "False",
        "context_norm": "none",
        "args": json.dumps({"valid_iters": 9}),
    }
    save_file(state(1), path := tmp_path / "run.safetensors", metadata)
    expected = {"slow_fast_gru": [False], "context_norm": ["none"], "valid_iters": [9]}
    assert read_raft_file(path).settings == expected
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ModelError, match="not a whole safetensors"):
        read_raft_file(path)


@pytest.mark.parametrize("weight", [torch.ones(1, dtype=torch.int8), torch.ones(1, device="meta")])
def test_weights_that_are_not_plain_floats_are_refused(read, weight):
    with pytest.raises(ModelError, match="Save the weights as float32"):
        read({KEY: weight})
