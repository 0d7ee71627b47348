import numpy as np

from edgestereo import DepthEstimator, Rig
from edgestereo.data.demo_pair import motorcycle
from edgestereo.geometry.photometric import photometric_confidence
from tests.support import shifted_pair, texture


def kept(left, right, disparity_px):
    disparity_px = np.broadcast_to(np.float32(disparity_px), left.shape[:2])
    return photometric_confidence(left, right, disparity_px) >= 0.5


def test_only_the_true_disparity_is_trusted_at_any_exposure():
    left, right = shifted_pair(10)
    assert kept(left, right // 2 + 20, 10)[:, 16:].mean() > 0.99
    assert not kept(left, right, 10)[:, :10].any()
    assert kept(left, right, 14).mean() < 0.05


def test_a_blank_and_what_the_right_view_cannot_see_are_not_trusted():
    blank = np.random.default_rng(0).normal(200, 1.5, (2, 96, 192)).astype(np.uint8)
    assert kept(*blank, 5).mean() < 0.01
    (left, right), disparity_px = shifted_pair(10), np.full((96, 192), 10)
    left[:, 100:150] = right[:, 70:120] = texture(50, 96, seed=1)
    disparity_px[:, 100:150] = 30
    trusted = kept(left, right, disparity_px)
    assert (trusted[:, 82:100].any(), trusted[:, 104:146].all()) == (False, True)


def test_on_a_real_pair_it_keeps_most_pixels_and_few_of_the_wrong_ones(estimator):
    sample = motorcycle().sample
    found_px = estimator.estimate(sample.left, sample.right).disparity_px
    known = np.isfinite(sample.disparity_px)
    wrong = np.abs(found_px - sample.disparity_px)[known] > 2
    trusted = kept(sample.left, sample.right, found_px)[known]
    assert trusted.mean() > 0.8
    assert wrong[trusted].mean() < 0.65 * wrong.mean()


def test_a_model_with_no_confidence_obeys_the_threshold(raft):
    rig = Rig(focal_px=500, baseline_m=0.1)
    # Its weights are random, so its disparity is wrong.
    with DepthEstimator(
        raft.checkpoint("realtime"), rig=rig, backend="torch", iters=1
    ) as estimator:
        result = estimator.estimate(*shifted_pair(40))
    assert np.isfinite(result.depth_m).mean() < 0.05
    assert np.array_equal(np.isfinite(result.confident_depth_m(0)), result.disparity_px >= 1)
