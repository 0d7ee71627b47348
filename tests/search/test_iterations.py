import json

import pytest
from optuna.samplers import PartialFixedSampler, RandomSampler

from edgestereo.network.architecture_file import ArchitectureFile
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search.iterations import IterationTrial, pick_trial
from tests.support import (
    TINY_ARCHITECTURE,
    fail,
    save_labelled_pairs,
    succeed,
    succeed_json,
)


def tiny_architecture(folder):
    tiny = ArchitectureFile(architecture=ArchitectureSpec.model_validate(TINY_ARCHITECTURE))
    (folder / "tiny.json").write_bytes(tiny.encode())
    return folder / "tiny.json"


@pytest.mark.filterwarnings("ignore:PartialFixedSampler")
def test_tuning_makes_every_trial_asked_for_though_tpe_repeats_itself(tmp_path, monkeypatch):
    first_only = {"training0": 1, "in_use0": 1}
    monkeypatch.setattr(
        "edgestereo.search.iterations.TPESampler",
        lambda **_: PartialFixedSampler(first_only, RandomSampler(0)),
    )
    options = "--steps", 1, "--size", "64x64", "--backend", "torch", "--threads", 1, "--trials", 3
    report = succeed_json("tune-iters", tiny_architecture(tmp_path), *options, "-o", tmp_path / "t")
    assert len(report["trials"]) == 3


@pytest.mark.slow
def test_tuning_gives_counts_that_train_takes(tmp_path):
    save_labelled_pairs(tmp_path / "pairs", count=1)
    options = "--steps", 1, "--size", "64x64", "--backend", "onnxruntime", "--threads", 1
    arguments = "tune-iters", tiny_architecture(tmp_path), *options, "--data", tmp_path / "pairs"
    report = succeed_json(*arguments, "--trials", 9, "-o", tmp_path / "tuned")
    tried = [(*each["training"], *each["in_use"]) for each in report["trials"]]
    assert sorted(tried) == [(1, 1), (1, 2), (2, 1), (2, 2)]
    best = tmp_path / "tuned/best.json"
    assert json.loads(best.read_text())["found_by"]["trials"] == 4
    succeed("train", best, "--steps", 1, "--threads", 1, "-o", tmp_path / "run")
    network, (stage,) = load_checkpoint(tmp_path / "run/model.safetensors")
    assert network.spec.stage_iterations() == report["winner"]["in_use"]
    assert stage.recipe["iterations"] == report["winner"]["training"]
    assert "fastest counts" in fail(*arguments, "--max-latency-ms", 1e-5, "-o", tmp_path / "tuned")


def test_the_fastest_of_the_nearly_best_counts_is_picked():
    figures = [(20, 5), (10.1, 8), (10, 9), (10.5, 7)]
    history = [IterationTrial(n, (1,), (n,), bad, 1, ms) for n, (bad, ms) in enumerate(figures)]
    assert (pick_trial(history, None).trial, pick_trial(history, 7.5).trial) == (1, 3)
