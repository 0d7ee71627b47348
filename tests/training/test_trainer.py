"""A step on the CPU, and as for a GPU on the `meta` device, where reading a value fails."""

import copy
import sys
from contextlib import nullcontext

import pytest
import torch

from edgestereo.training.batches import BatchLoader
from edgestereo.training.device_augmentation import augment_batch
from edgestereo.training.recipe import load_recipe
from edgestereo.training.stereo import StereoTask
from edgestereo.training.trainer import Trainer
from tests.training.support import CPU, META, Operations, striped_batch, tiny_recipe


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_steps_lower_the_loss(recipe_path, precision):
    torch.manual_seed(0)
    recipe = load_recipe(recipe_path).model_copy(update={"precision": precision})
    task = StereoTask(recipe)
    trainer, batch = (
        Trainer(task, recipe, CPU),
        next(BatchLoader([task.sample_loader(0)], CPU).stream()),
    )
    losses = [trainer.step(batch, 0.05) for _ in range(30)]
    assert losses[-1] < 0.7 * losses[0]


def test_one_batch_that_is_not_finite_changes_nothing(recipe_path):
    recipe = load_recipe(recipe_path)
    task = StereoTask(recipe)
    trainer, (left, *rest) = (
        Trainer(task, recipe, CPU),
        next(BatchLoader([task.sample_loader(0)], CPU).stream()),
    )
    before = {name: each.clone() for name, each in task.network.state_dict().items()}
    finite_loss = task.loss
    task.loss = lambda *given: finite_loss(*given) * torch.nan
    assert trainer.step([left, *rest], 0.5).isnan()
    assert all(torch.equal(each, before[name]) for name, each in task.network.state_dict().items())


def test_batch_norm_stops_learning_its_statistics_where_the_recipe_says(recipe_path):
    recipe = load_recipe(recipe_path, freeze_batch_norm_at=0.3)
    task = StereoTask(recipe)
    trainer, batch = (
        Trainer(task, recipe, CPU),
        next(BatchLoader([task.sample_loader(0)], CPU).stream()),
    )
    for progress in (0.1, 0.2, 0.3, 0.4):
        trainer.step(batch, progress)
    state = task.network.state_dict()
    assert {int(each) for name, each in state.items() if "batches_tracked" in name} == {2}


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_a_step_takes_nothing_from_the_host_and_reads_nothing_back(name, monkeypatch):
    recipe = load_recipe("gpu", name, precision="fp32")
    trainer = Trainer(StereoTask(recipe), recipe, META)
    # Reading a value raises on `meta`. These three only lack it in their lists of devices.
    generator = torch.Generator()
    monkeypatch.setattr(torch, "Generator", lambda _: generator)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)
    batch = [each.to(META.device) for each in striped_batch(2, 64, 128)]
    with Operations() as seen:
        assert trainer.step(augment_batch(0, batch, 0, META), 0.1).is_meta
    assert seen.counts["_fused_adamw_.default"] == 1
    assert not seen.from_host


@pytest.mark.parametrize(("name", "precision"), [("zero", "bf16"), ("zero-rt", "fp16")])
def test_a_mixed_precision_step_makes_no_tensor_from_a_list_and_reads_none(
    as_on_a_gpu, name, precision
):
    # `meta` shows neither autocast nor `torch.tensor`, which is `lift_fresh` here.
    recipe = load_recipe("gpu", name, precision=precision)
    trainer, batch = Trainer(StereoTask(recipe), recipe, CPU), striped_batch(1, 64, 64)
    with Operations() as seen:
        trainer.step(augment_batch(0, batch, 0, CPU), 0.1)
    names = {each.partition(".")[0] for each in seen.counts}
    assert "baddbmm" in names
    assert not names & {"lift_fresh", "_local_scalar_dense", "nonzero"}


@pytest.mark.parametrize("kind", ["muon", "adamw"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_step_keeps_the_optimisers_state_too(as_on_a_gpu, kind, precision):
    recipe = tiny_recipe(optimizer={"kind": kind}, precision=precision)
    task, batch = StereoTask(recipe), augment_batch(0, striped_batch(2, 64, 64), 0, CPU)
    trainer, finite_loss = Trainer(task, recipe, CPU), task.loss

    def state_after_step(factor):
        task.loss = lambda *given: finite_loss(*given) * factor
        trainer.step(batch, 0.1)
        state = copy.deepcopy(trainer.state_dict())
        scale = state.pop("scaler").get("scale")
        return {name: part.get("state", part) for name, part in state.items()}, scale

    # So small a loss does not overflow under fp16's first scale.
    (before, scale), (after, next_scale) = state_after_step(1e-4), state_after_step(torch.inf)
    assert before["adamw"][0]["step"] == 1
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert next_scale == (scale / 2 if precision == "fp16" else None)
    assert state_after_step(1e-4)[0]["adamw"][0]["step"] == 2
