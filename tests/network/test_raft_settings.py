"""Which of the weights, the user's flags and a checkpoint's stored settings decides."""

import logging
from pathlib import Path

import pytest
import torch

from edgestereo import ModelError
from edgestereo.network.raft_import import infer_architecture
from edgestereo.network.raft_options import RaftOptions

# The shapes that tell the variant: two encoders, stride 4, two GRU levels, a norm with no weights,
# and 21 look-up channels, which are three levels of radius 3 or one of radius 10.
SHAPES = {
    "fnet.conv1.weight": 1,
    "context_zqr_convs.0.weight": 1,
    "context_zqr_convs.1.weight": 1,
    "update_block.gru08.convz.weight": 128,
    "update_block.gru16.convz.weight": 128,
    "update_block.mask.2.weight": 144,
    "update_block.encoder.convc1.weight": (1, 21),
}
ASSUMED = "even", "instance", 3, 32
UNUSUAL = {
    "slow_fast_gru": [True],
    "context_norm": ["none"],
    "corr_radius": [10],
    "valid_iters": [9],
}


def decided(stored, more_keys=(), **options):
    state = {key: torch.zeros(x) for key, x in (SHAPES | dict.fromkeys(more_keys, 1)).items()}
    spec = infer_architecture(state, stored, RaftOptions(**options), Path("run.pth"))
    return spec.stages[0].schedule, spec.context.norm, spec.volume.radius, spec.iterations


def test_stored_settings_are_used_and_a_flag_wins(caplog):
    assert decided({}) == ASSUMED
    with caplog.at_level(logging.INFO):
        assert decided(UNUSUAL) == ("slow-fast", "none", 10, 9)
    assert "records --slow-fast --context-norm none --corr-radius 10 --iters 9" in caplog.text
    flags = {"slow_fast": False, "context_norm": "instance", "corr_radius": 3}
    assert decided(UNUSUAL, **flags) == ("even", "instance", 3, 9)
    assert decided({"corr_levels": [1]})[2] == 10


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("context_norm", "batch"),
        ("corr_radius", 4),
        ("corr_levels", 4),
        ("shared_backbone", True),
        ("n_downsample", 3),
        ("n_gru_layers", [3]),
    ],
)
def test_settings_that_the_weights_contradict_decide_nothing(caplog, name, value):
    assert decided({name: [value], "slow_fast_gru": [False], "valid_iters": [9]}) == ASSUMED
    assert f"its weights contradict {name}={value!r}" in caplog.text
    doubtful = {name: [value], "slow_fast_gru": [True]}
    with pytest.raises(ModelError, match=f"contradict {name}.*--no-slow-fast or --slow-fast"):
        decided(doubtful)
    assert decided(doubtful, slow_fast=True)[0] == "slow-fast"


def test_two_stored_values_need_a_flag_unless_they_agree():
    assert decided({"slow_fast_gru": [True, 1]})[0] == "slow-fast"
    with pytest.raises(ModelError, match="--corr-radius 3 or --corr-radius 10"):
        decided({"corr_radius": [3], "corr_levels": [1]})


@pytest.mark.parametrize("counts", [[0], [1000], ["many"], [8, 9]])
def test_an_unusable_count_of_iterations_is_ignored(caplog, counts):
    assert decided(UNUSUAL | {"valid_iters": counts}) == ("slow-fast", "none", 10, 32)
    assert "Ignoring the valid_iters" in caplog.text


def test_batch_norm_without_its_statistics_is_not_taken_for_group_norm():
    stored, keys = {"context_norm": ["batch"]}, ["cnet.norm1.weight"]
    with pytest.raises(ModelError, match="lacks the running statistics"):
        decided(stored, keys)
    assert decided(stored, keys, context_norm="group")[1] == "group"
