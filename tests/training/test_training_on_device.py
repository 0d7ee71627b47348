"""What training does for a GPU, run on the CPU and on the `meta` device, which has no values."""

import copy
import itertools
import os
import sys
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edgestereo import ModelError
from edgestereo.training import loop, optimizers
from edgestereo.training.batches import Batches
from edgestereo.training.device_effects import SLACK_PX, varied
from edgestereo.training.muon import Muon, StackedMuon
from edgestereo.training.ranks import Ranks
from edgestereo.training.recipe import OptimizerRecipe, load_recipe
from edgestereo.training.stereo import StereoTask
from edgestereo.training.task import SampleLoader
from edgestereo.training.trainer import Trainer
from tests.support import TINY_ARCHITECTURE

CPU, META = Ranks(torch.device("cpu")), Ranks(torch.device("meta"))


def tiny_recipe(**changes):
    phase = {"width": 64, "height": 64, "batch": 2, "max_disparity_px": 16, "replays": 2}
    stated = {"steps": 7, "phases": [phase], "sources": [{"kind": "procedural"}]}
    stated |= {"validations": 1, "validation_scenes": 1, "checkpoint_every_s": 0}
    recipe = load_recipe("gpu", **stated | changes)
    return recipe.model_validate(recipe.model_dump() | {"architecture": TINY_ARCHITECTURE})


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(optimizers, "Muon", StackedMuon)
    monkeypatch.setattr(loop, "_CPU_REVIEW_EVERY_STEPS", 4)


class Operations(TorchDispatchMode):
    """Counts them, and names those that take a tensor from the host."""

    def __init__(self):
        super().__init__()
        self.counts, self.from_host = Counter(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.counts[func.__name__] += not func.is_view
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if any(each.is_cpu for each in tensors):
            self.from_host.add(func.__name__)
        return result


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
        assert trainer.step(varied(0, batch, 0, META), 0.1).is_meta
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
        trainer.step(varied(0, batch, 0, CPU), 0.1)
    names = {each.partition(".")[0] for each in seen.counts}
    assert "baddbmm" in names
    assert not names & {"lift_fresh", "_local_scalar_dense", "nonzero"}


def test_the_stacked_update_is_the_plain_one_and_either_resumes_the_other():
    torch.manual_seed(0)
    shapes = [(16, 3, 3, 3), (48, 8, 1, 1), (1, 16, 1, 1), (40, 24, 3, 3), (64, 64), (70, 9, 3, 3)]
    first = [torch.randn(shape) for shape in shapes]
    first[3] = first[3].contiguous(memory_format=torch.channels_last)
    plain, stacked = copy.deepcopy(first), copy.deepcopy(first)
    recipe = OptimizerRecipe(learning_rate=0.1)
    muons = Muon(plain, recipe), StackedMuon(stacked, recipe)
    for step in range(4):
        for index, pair in enumerate(zip(plain, stacked, strict=True)):
            gradient = torch.randn_like(pair[0]) * 10.0**-index
            for weight in pair:
                weight.grad = None if index == step else gradient.clone()
        for muon in muons:
            muon.step()
        torch.testing.assert_close(stacked, plain, rtol=0, atol=1e-5)
        states = [copy.deepcopy(muon.state_dict()) for muon in muons]
        torch.testing.assert_close(*(each["state"] for each in states))
        for muon, state in zip(muons, states[::-1], strict=True):
            muon.load_state_dict(state)
    assert all(
        (after - before).abs().max() > 0.01 for after, before in zip(stacked, first, strict=True)
    )


def test_more_matrices_take_the_stacked_update_no_more_operations():
    def count(matrices):
        weights = [torch.ones(8, 8 + index) for index in range(matrices)]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        (muon := StackedMuon(weights, OptimizerRecipe())).step()
        with Operations() as seen:
            muon.step()
        return seen.counts.total()

    assert count(20) == count(2)


@pytest.mark.parametrize("kind", ["muon", "adamw"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_unsound_step_keeps_the_optimisers_state_too(as_on_a_gpu, kind, precision):
    recipe = tiny_recipe(optimizer={"kind": kind}, precision=precision)
    task, batch = StereoTask(recipe), varied(0, striped_batch(2, 64, 64), 0, CPU)
    trainer, sound_loss = Trainer(task, recipe, CPU), task.loss

    def state_after_step(factor):
        task.loss = lambda *given: sound_loss(*given) * factor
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


def striped_batch(count, height, width):
    """Bands of 8 rows, each with its own disparity, with waves that show a fraction of a pixel."""
    rows, columns = torch.arange(height + SLACK_PX), torch.arange(width + SLACK_PX)
    gt_disparity_px = (2.0 + rows // 8)[:, None].expand(-1, len(columns))
    phases = torch.tensor([0.0, 1, 2])
    views = [
        (120 + 60 * ((columns + shift_px)[..., None] * torch.pi / 8 + phases).sin()).round().byte()
        for shift_px in (0 * gt_disparity_px, gt_disparity_px)
    ]
    maps = gt_disparity_px[None], torch.zeros_like(gt_disparity_px, dtype=torch.bool)[None]
    return [torch.stack([each] * count) for each in (*views, *maps)]


def test_effects_on_the_device_keep_the_truth_exact():
    left, right, gt_disparity_px, _ = varied(3, striped_batch(48, 32, 64), 0, CPU)
    assert (left.shape, left.dtype, gt_disparity_px.shape) == (
        (48, 32, 64, 3),
        torch.uint8,
        (48, 1, 32, 64),
    )
    left_phase, right_phase = (
        torch.fft.rfft(each[..., 1].float())[..., 4] for each in (left, right)
    )
    errors_px = (right_phase / left_phase).angle() * 8 / torch.pi - gt_disparity_px[:, 0, :, 0]
    # A row that borders another band is blurred with it.
    inside = gt_disparity_px[:, 0, 2:, 0] == gt_disparity_px[:, 0, :-2, 0]
    assert errors_px[:, 1:-1][inside].abs().max() < 0.12
    assert errors_px[:, 1:-1][inside].mean().abs() < 0.01
    assert len(left_phase[:, 0].angle().mul(8 / torch.pi).round().unique()) >= SLACK_PX
    assert left.float().mean((1, 2, 3)).std() > 5


def test_sky_stays_at_the_top_and_grey_stays_grey():
    batch = striped_batch(64, 32, 16)
    batch[3][:32] = batch[2][:32] <= 3
    batch[:2] = [each[..., :1].expand_as(each) for each in batch[:2]]
    left, _, gt_disparity_px, no_distance = varied(3, batch, 0, CPU)
    flipped = gt_disparity_px[:, 0, 0, 0] > gt_disparity_px[:, 0, -1, 0]
    assert (bool(flipped[:32].any()), bool(flipped[32:].any())) == (False, True)
    assert torch.equal(no_distance[:32], gt_disparity_px[:32] <= 3)
    assert torch.equal(left[..., 0], left[..., 2])


def test_effects_depend_on_the_seed_and_the_step_and_not_on_the_ranks():
    batch = striped_batch(4, 16, 16)
    whole = varied(1, batch, 5, CPU)
    second = varied(1, [each[2:] for each in batch], 5, Ranks(CPU.device, 1, 2))
    torch.testing.assert_close(second, [each[2:] for each in whole], rtol=0, atol=0)
    assert not torch.equal(varied(1, batch, 6, CPU)[0], whole[0])
    assert not torch.equal(varied(2, batch, 5, CPU)[0], whole[0])


def index_and_process(index, skipped):
    return np.array(index), np.array(os.getpid())


def test_each_batch_is_replayed_apart_wherever_the_stream_starts():
    def numbers(first_step, count):
        stream = Batches([SampleLoader(1, index_and_process, replays=3)], CPU).stream(0, first_step)
        return [int(batch[0]) for batch in itertools.islice(stream, count)]

    whole = numbers(0, 96)
    assert Counter(whole) == dict.fromkeys(range(32), 3)
    assert len(set(whole[:16])) == 16
    for first_step in (5, 21, 47, 48, 70):
        assert numbers(first_step, 96 - first_step) == whole[first_step:]


def test_a_new_phase_keeps_the_workers_and_drops_what_they_drew_ahead():
    batches = Batches(
        [SampleLoader(1, index_and_process), SampleLoader(2, index_and_process)], CPU, workers=1
    )
    (early, process), (late, same_process) = next(batches.stream()), next(batches.stream(1, 3))
    assert (early.tolist(), late.tolist()) == ([0], [6, 7])
    assert int(process) == int(same_process[0]) != os.getpid()


def test_a_run_with_replays_and_rare_reviews_resumes_exactly(as_on_a_gpu, tmp_path):
    def train(name, report=lambda _: None):
        recipe = tiny_recipe(validations=2)
        return loop.train(StereoTask(recipe), recipe, tmp_path / name, device="cpu", report=report)

    def interrupt(progress):
        assert np.isfinite(progress.loss)
        if progress.steps == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("stopped", interrupt)
    assert loop.load_state(tmp_path / "stopped").steps == 4
    resumed, unbroken = train("stopped"), train("unbroken")
    assert [each["steps"] for each in resumed.validations] == [4, 7]
    networks = resumed.trainer["network"], unbroken.trainer["network"]
    torch.testing.assert_close(*networks, rtol=0, atol=0)


def test_rare_reviews_still_count_every_unsound_step(as_on_a_gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_MAX_NON_FINITE_IN_A_ROW", 6)
    monkeypatch.setattr(Trainer, "step", lambda *_: torch.tensor(torch.nan))
    recipe = tiny_recipe(steps=100)
    with pytest.raises(ModelError, match="diverged by step 8"):
        loop.train(StereoTask(recipe), recipe, tmp_path, device="cpu")
