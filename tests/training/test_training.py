import re
import shutil
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from edgestereo import InputError, ModelError
from edgestereo.data.margins import with_margins
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.camera_effects import with_fixed_marks
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.textures import PHOTOGRAPHS
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.volume import MatchLogits
from edgestereo.training import loop
from edgestereo.training.batches import Batches
from edgestereo.training.losses import (
    disparity_loss,
    matching_loss,
    sequence_loss,
    too_far_costs,
    widely_hidden,
)
from edgestereo.training.muon import orthogonalised
from edgestereo.training.optimizers import learning_rate_at
from edgestereo.training.ranks import Ranks
from edgestereo.training.recipe import BUNDLED_RECIPES, OptimizerRecipe, first_weights, load_recipe
from edgestereo.training.run_folder import load_state
from edgestereo.training.stereo import StereoTask
from edgestereo.training.trainer import Trainer
from tests.support import (
    ROOT,
    TINY_ARCHITECTURE,
    fail,
    files_under,
    save_labelled_pairs,
    succeed,
    succeed_json,
)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else repr(value)


TINY_RECIPE = f"""
architecture = {toml(TINY_ARCHITECTURE)}
steps = 12
validations = 2
validation_scenes = 1
checkpoint_every_s = 0
phases = [
    {{width = 64, height = 64, batch = 2, max_disparity_px = 16}},
    {{width = 96, height = 64, batch = 1, max_disparity_px = 32}},
]
"""


@pytest.fixture
def recipe_path(tmp_path):
    (path := tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    return path


CPU = Ranks(torch.device("cpu"))


def train(recipe, folder, start_from=None, **options):
    task = StereoTask(recipe, start_from=start_from and load_checkpoint(start_from))
    return loop.train(task, recipe, folder, **options)


def weights(folder):
    return torch.cat(
        [x.flatten() for x in load_checkpoint(folder / "model.safetensors").network.parameters()]
    )


def test_the_truth_carries_the_right_view_onto_the_left():
    scenes, errors = ProceduralScenes(Size(192, 96), 48, seed=3), {-1: [], 0: [], 1: []}
    for index in range(8):
        left, right = scenes.views(index)
        rows, columns = np.indices((96, 192), np.float32)
        for offset_px, found in errors.items():
            place = columns - left.disparity_px + offset_px, rows, cv2.INTER_LINEAR
            visible = np.abs(cv2.remap(right.disparity_px, *place) - left.disparity_px) < 0.5
            found.append(np.abs(cv2.remap(right.colours, *place) - left.colours)[visible].mean())
    assert np.median(errors[0]) < 0.5 * min(np.median(errors[-1]), np.median(errors[1]))


def test_a_mirrored_scene_keeps_its_truth_with_its_left_view():
    scenes = ProceduralScenes(Size(96, 64), 32, seed=3)
    assert np.array_equal(scenes[48].disparity_px, scenes.views(0)[1].disparity_px[:, ::-1])


def test_scenes_depend_on_seed_and_index_alone_and_keep_to_their_range():
    def scenes(seed, **options):
        return ProceduralScenes(Size(128, 64), 32, seed=seed, **options)

    assert np.array_equal(scenes(1)[5].right, scenes(1)[5].right)
    assert not np.array_equal(scenes(1)[5].right, scenes(2)[5].right)
    truths_px = np.array([scenes(1)[index].disparity_px for index in range(10)])
    assert truths_px.min() >= 0
    assert np.mean(truths_px <= 32) > 0.99
    assert max(scenes(1, too_near_share=1)[index].disparity_px.max() for index in range(4)) > 36
    assert not any("motorcycle" in name for name in PHOTOGRAPHS)


def test_reading_too_far_costs_more():
    gt_disparity_px = torch.full((1, 1, 4, 4), 30.0)
    costs = torch.full_like(gt_disparity_px, 2.5)
    far, near, exact = (
        disparity_loss(gt_disparity_px + e, gt_disparity_px, gt_disparity_px > 0, costs)
        for e in (-9, 9, 0)
    )
    assert (float(exact), float(near)) == pytest.approx((0, np.log(10)))
    assert float(far) == pytest.approx(np.log(10) + 1.5 * np.log(5))


@pytest.mark.parametrize(("step_px", "columns"), [(50, range(70, 120)), (20, range(0))])
def test_only_a_wide_shadow_of_a_nearer_object_counts_as_hidden(step_px, columns):
    gt_disparity_px = torch.full((1, 1, 1, 200), 5.0)
    gt_disparity_px[..., 120:180] += step_px
    gt_disparity_px[..., 190:] = torch.nan
    found = widely_hidden(gt_disparity_px).flatten().nonzero().flatten().tolist()
    # The two columns that graze the object's edge may count as seen.
    assert set(columns[2:]) <= set(found) <= set(columns)


def test_reading_too_far_costs_no_more_in_a_long_run_with_no_match():
    gt_disparity_px = torch.full((1, 1, 1, 200), 15.0)
    gt_disparity_px[..., 80:110] += 21
    gt_disparity_px[..., 160:180] += 6
    costs = too_far_costs(gt_disparity_px, 2.5).flatten()
    plain = set((costs == 1).nonzero().flatten().tolist())
    assert {*range(15), *range(61, 80)} <= plain <= {*range(15), *range(59, 80)}
    assert set(costs.tolist()) == {1, 2.5}


def test_fixed_marks_are_the_same_in_both_views_and_keep_the_colours_order():
    view = np.full((64, 96, 3), (220, 120, 40), np.uint8)
    marked = [with_fixed_marks(np.random.default_rng(seed), view, view) for seed in range(100)]
    for left, right in marked:
        assert np.array_equal(left, right)
        assert left.max((0, 1)).tolist() == pytest.approx([220, 120, 40], abs=4)
    assert 15 < sum(np.ptp(left[..., 0]) > 0 for left, _ in marked) < 45


def test_margins_hide_the_truth_of_what_they_cover_and_change_nothing_else():
    view = np.random.default_rng(0).integers(1, 256, (64, 96, 3), np.uint8)
    sample = StereoSample(view, view, np.full((64, 96), 3, np.float32))
    framed = [with_margins(np.random.default_rng(seed), sample) for seed in range(100)]
    for each in framed:
        known = np.isfinite(each.disparity_px)
        assert (each.left.dtype, each.disparity_px.dtype) == (np.uint8, np.float32)
        assert np.array_equal(each.left[known], view[known])
        assert known[28:36, 28:68].all()
    assert 15 < sum(np.isnan(each.disparity_px).any() for each in framed) < 45
    assert any((each.right == 0).any() for each in framed)


def test_the_matching_loss_splits_between_the_two_nearest_levels():
    chances = torch.tensor([0.1, 0.6, 0.2, 0.05, 0.025, 0.025]).view(1, 6, 1, 1).expand(1, 6, 1, 8)
    gt_disparity_px = torch.full((1, 1, 4, 32), 11.0)
    loss = matching_loss(
        MatchLogits(chances.log(), 4, 16), gt_disparity_px, torch.ones_like(gt_disparity_px), 1
    )
    assert float(loss) == pytest.approx(-0.75 * np.log(0.6) - 0.25 * np.log(0.2))


def test_muons_update_is_nearly_orthogonal_and_the_rate_rises_then_falls():
    matrix = torch.randn(40, 8, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9)
    assert torch.linalg.svdvals(orthogonalised(matrix)) == pytest.approx([1] * 8, abs=0.35)
    rates = [learning_rate_at(p, OptimizerRecipe(learning_rate=1)) for p in (0, 0.05, 0.525, 1)]
    assert rates == pytest.approx([0.02, 1, 0.5, 0])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_steps_lower_the_loss(recipe_path, precision):
    torch.manual_seed(0)
    recipe = load_recipe(recipe_path).model_copy(update={"precision": precision})
    task = StereoTask(recipe)
    trainer, batch = Trainer(task, recipe, CPU), next(Batches([task.feed(0)], CPU).stream())
    losses = [trainer.step(batch, 0.05) for _ in range(30)]
    assert losses[-1] < 0.7 * losses[0]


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


def test_a_run_that_diverges_keeps_its_last_sound_checkpoint(recipe_path, tmp_path):
    recipe = load_recipe(recipe_path).model_copy(
        update={"optimizer": OptimizerRecipe(learning_rate=1e30)}
    )
    with pytest.raises(ModelError, match="diverged"):
        train(recipe, tmp_path, device="cpu")
    assert weights(tmp_path).isfinite().all()


def test_the_rate_holds_until_its_decay():
    recipe = OptimizerRecipe(learning_rate=1, warm_up_share=0.1, decay_share=0.2)
    rates = [learning_rate_at(progress, recipe) for progress in (0.05, 0.2, 0.8, 0.9, 1)]
    assert rates == pytest.approx([0.52, 1, 1, 0.5, 0])


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_a_models_recipe_names_a_checkpoint_of_its_network(name):
    recipe = load_recipe(name)
    assert load_model(first_weights(recipe, name)).spec == recipe.architecture
    assert load_recipe(name, architecture="raft-stereo").start_from is None


def test_a_recipe_starts_from_the_checkpoint_beside_it(tiny_checkpoint, tmp_path):
    shutil.copy(tiny_checkpoint, tmp_path / "first.safetensors")
    (path := tmp_path / "r.toml").write_text('start_from = "first.safetensors"' + TINY_RECIPE)
    succeed("train", path, "--steps", 1, "-o", tmp_path / "run")
    first = load_checkpoint(tiny_checkpoint).network.features.output.weight
    trained = load_checkpoint(tmp_path / "run/model.safetensors").network.features.output.weight
    assert 0 < (trained - first).abs().max() < 0.001


@pytest.mark.parametrize("name", BUNDLED_RECIPES)
def test_bundled_recipes_load_as_windows_saves_them(name, tmp_path):
    saved = "\ufeff" + BUNDLED_RECIPES[name].read_text().replace("\n", "\r\n")
    (tmp_path / "copy.toml").write_bytes(saved.encode())
    assert load_recipe(tmp_path / "copy.toml") == load_recipe(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("architecture = 'zero'\nstepz = 5", "stepz: unknown key"),
        ("architecture = 'zero'", "either steps or minutes"),
        ("architecture = 'hero'\nsteps = 5", "not one of the presets"),
        ("steps = 5\n[[sources]]\nkind = 'kitty'", "not one of procedural, sceneflow"),
        ("architecture = zero", "not valid TOML.*line 1"),
        ("architecture = 'zero'\nsteps = 5\n[[phases]]\nwidth = 100", r"phases\.0\.width"),
    ],
)
def test_a_wrong_recipe_names_its_key(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "bad.toml")


def test_the_sequence_loss_is_raft_stereos():
    gt_disparity_px, small = torch.zeros(1, 1, 4, 4), torch.ones(1, 1, 1, 1)
    estimates = [small, gt_disparity_px + 4, small, gt_disparity_px - 2, gt_disparity_px + 1]
    decay = 0.9 ** (15 / 2)
    loss = sequence_loss(estimates, gt_disparity_px, torch.ones_like(gt_disparity_px))
    assert float(loss) == pytest.approx(4 * decay**2 + 2 * decay + 1)


def test_one_batch_that_is_not_finite_changes_nothing(recipe_path):
    recipe = load_recipe(recipe_path)
    task = StereoTask(recipe)
    trainer, (left, *rest) = (
        Trainer(task, recipe, CPU),
        next(Batches([task.feed(0)], CPU).stream()),
    )
    before = {name: each.clone() for name, each in task.network.state_dict().items()}
    sound_loss = task.loss
    task.loss = lambda *given: sound_loss(*given) * torch.nan
    assert trainer.step([left, *rest], 0.5).isnan()
    assert all(torch.equal(each, before[name]) for name, each in task.network.state_dict().items())


def test_batch_norm_stops_learning_its_statistics_where_the_recipe_says(recipe_path):
    recipe = load_recipe(recipe_path, freeze_batch_norm_at=0.3)
    task = StereoTask(recipe)
    trainer, batch = Trainer(task, recipe, CPU), next(Batches([task.feed(0)], CPU).stream())
    for progress in (0.1, 0.2, 0.3, 0.4):
        trainer.step(batch, progress)
    state = task.network.state_dict()
    assert {int(each) for name, each in state.items() if "batches_tracked" in name} == {2}


def test_curves_and_pictures_reach_tensorboard(recipe_path, tmp_path):
    state = train(load_recipe(recipe_path), tmp_path, device="cpu")
    events = EventAccumulator(str(tmp_path / "curves")).Reload()
    assert [each.step for each in events.Scalars("training/loss")] == [10]
    found = [each.value for each in events.Scalars("validation/epe_px")]
    assert found == pytest.approx([each["epe_px"] for each in state.validations])
    picture = events.Images("view, truth and estimate/0")[-1]
    assert (picture.width, picture.height) == (3 * 384, 192)


def test_the_papers_recipes_state_its_protocol_and_run(tmp_path):
    a, b, c = (load_recipe(f"paper-{name}") for name in "abc")
    assert [each.kind for each in c.sources] == [
        *("sceneflow", "falling-things", "sintel", "nerf-stereo", "crestereo")
    ]
    assert (a.sources, b.sources) == (c.sources[:3], c.sources[:4])
    assert (c.steps, c.phases[0].batch, c.iterations) == (800_000, 32, (8,))
    assert c.architecture.iterations == 10
    small = {"phases": [{"width": 80, "height": 64, "batch": 1}], "validation_scenes": 1}
    recipe = load_recipe("paper-c", steps=2, sources=[{"kind": "procedural"}], **small)
    train(recipe, tmp_path, device="cpu")
    trained = load_checkpoint(tmp_path / "model.safetensors").network.state_dict()
    assert all(each.eq(1).all() for name, each in trained.items() if name.endswith("running_var"))
    assert "There is no SceneFlow" in fail("train", "paper-a", "-o", tmp_path / "x")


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


def train_on_two_ranks(program, recipe_path, folder):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = ["--device", "cpu", "--threads", "1", "-o", folder]
    command = [*launch, *program, "train", recipe_path, *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_two_ranks_train_as_one_process_does(recipe_path, tmp_path):
    # With fixed statistics, two half batches are the whole one, however unevenly they have truth.
    recipe_path.write_text(
        f"architecture = {toml(TINY_ARCHITECTURE)}\nsteps = 4\nfreeze_batch_norm_at = 0\n"
        "validations = 1\nvalidation_scenes = 1\nprecision = 'fp32'\n"
        "phases = [{width = 64, height = 64, max_disparity_px = 32, too_near_share = 0.5}]"
    )
    ended = train_on_two_ranks(["-m", "edgestereo"], recipe_path, tmp_path / "two")
    assert ended.returncode == 0, ended.stderr
    assert (ended.stdout.count("Wrote"), ended.stderr.count("Training on 2 x cpu")) == (1, 1)
    recipe = load_recipe(recipe_path)
    train(recipe, tmp_path / "one", device="cpu")
    first = torch.cat([each.flatten() for each in StereoTask(recipe).network.parameters()])
    moved = (weights(tmp_path / "one") - first).norm()
    assert (weights(tmp_path / "one") - weights(tmp_path / "two")).norm() < 0.03 * moved


@pytest.mark.slow
def test_a_late_batch_that_does_not_divide_among_the_ranks_is_refused_first(recipe_path, tmp_path):
    ended = train_on_two_ranks(["-m", "edgestereo"], recipe_path, tmp_path / "run")
    assert "A batch of 1 does not divide among 2 processes" in ended.stderr
    assert not (tmp_path / "run").exists()


COUNTING_GLOO_THREADS = """
import atexit, gc, pathlib, runpy

def count(when):
    names = [each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(f"{when}: {sum('gloo' in name for name in names)} threads\\n", end="", flush=True)

from edgestereo.training.trainer import Trainer
step = Trainer.step
Trainer.step = lambda *arguments: count("training") or step(*arguments)
gc.disable()  # A lucky collection would hide a reference cycle.
atexit.register(count, "exit")
runpy.run_module("edgestereo", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "ending"), [(1e-3, "Wrote"), (1e30, "diverged")])
def test_no_thread_of_the_ranks_outlives_the_run(recipe_path, tmp_path, rate, ending):
    # One that frees a tensor while Python shuts down aborts the process, now and then.
    optimizer = f"optimizer.learning_rate = {rate}"
    recipe_path.write_text(TINY_RECIPE.replace("batch = 1", "batch = 2") + optimizer)
    (script := tmp_path / "counting.py").write_text(COUNTING_GLOO_THREADS)
    ended = train_on_two_ranks([script], recipe_path, tmp_path / "run")
    assert ending in ended.stdout + ended.stderr
    assert re.search(r"training: [1-9]", ended.stdout)
    assert set(re.findall(r"exit: (\d+)", ended.stdout)) == {"0"}
