import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import InputError
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.flat.clips import ProceduralClips
from edgestereo.formats.arrays import Size
from edgestereo.retrieval.dataset import ClipSet, affine_variant, resize_sample
from edgestereo.retrieval.recipe import RetrievalRecipe, load_recipe
from tests.support import save, save_labelled_pairs, shifted_pair


@given(st.integers(0, 10**6))
def test_a_variant_moves_both_views_and_the_disparity_alike(seed):
    view = np.zeros((64, 96, 3), np.uint8)
    view[22:42, 38:58] = 255
    sample = StereoSample(view, view.copy(), view[..., 0] / np.float32(25.5))
    found = affine_variant(np.random.default_rng(seed), sample)
    scale = math.sqrt(found.left.sum() / view.sum())
    assert np.array_equal(found.left, found.right)
    assert found.disparity_px == pytest.approx(found.left[..., 0] / 25.5 * scale, abs=0.2)
    assert resize_sample(sample, Size(48, 64)).disparity_px.max() == 5


def test_a_clips_truth_is_what_a_stereo_network_sees_and_its_camera_moves(estimator):
    clips = ProceduralClips(Size(256, 144), seed=2)
    frames = [clips.frame(clip, index) for clip in range(4) for index in (0, 9)]
    errors_px = [estimator.estimate(e.left, e.right).disparity_px - e.disparity_px for e in frames]
    assert np.median(np.abs(errors_px)) < 0.5
    assert np.mean(np.abs(frames[0].disparity_px - frames[1].disparity_px) > 0.5) > 0.2


def test_the_papers_recipe_makes_the_papers_data_set(tmp_path):
    recipe = load_recipe("paper", data="procedural")
    clips = ClipSet(recipe, tmp_path, None)
    assert (len(clips.training), len(clips.test)) == (50_400, 12_600)
    assert not {*clips.training} & {*clips.test}
    assert (recipe.size, recipe.batch, recipe.optimizer.learning_rate) == ((480, 270), 16, 1e-4)
    assert (recipe.optimizer.kind, recipe.optimizer.weight_decay) == ("adamw", 0)


def test_clips_of_flyingthings_and_of_folders(tmp_path):
    left = shifted_pair()[0]
    for clip in range(3):
        for frame in ("0006", "0007"):
            for frames in ("frames_cleanpass", "frames_finalpass"):
                save(tmp_path / f"things/{frames}/TRAIN/A/{clip}/left/{frame}.png", left)
        save_labelled_pairs(tmp_path / f"own/place{clip}", count=2)
    (tmp_path / "own/place1/disparity").rename(tmp_path / "unlabelled")

    def clips(data, path, **options):
        recipe = RetrievalRecipe(steps=1, data=data, path=path, clips=2, width=96, height=64)
        return ClipSet(recipe, tmp_path, lambda view, _: view[..., 0] * 0 + 7.0, **options)

    assert list(map(len, clips("flyingthings", "things").clips)) == [2, 2]
    assert len(clips("flyingthings", "things", unseen=True).clips) == 1
    own = clips("folders", "own")
    firsts = [own.test[0]._replace(clip=clip, variant=0) for clip in (0, 1)]
    assert [own.read(item).disparity_px.mean() for item in firsts] == [5, 7]
    with pytest.raises(InputError, match="a folder for each class"):
        clips("folders", "unlabelled")
