"""The bundled models never call a near obstacle far: real pairs, with obstacles pasted in."""

from functools import cache

import cv2
import numpy as np
import pytest

from edgestereo import DepthEstimator
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.runtime.result import DEFAULT_MIN_CONFIDENCE
from tests.obstacles import IN_RANGE, IN_RANGE_PX, TOO_NEAR, board, chessboard, paste, with_board

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("model", BUNDLED_MODELS)]
OBSTACLES = IN_RANGE | TOO_NEAR


@cache
def real_samples(data):
    sets = find_benchmarks(data)
    return {each.protocol.name: [scene.read() for scene in each.scenes] for each in sets}


@cache
def obstacle_shares(data, model, kind):
    """Of the obstacle, the shares that are kept and read over 20% too far, and marked too near."""
    rng, shares = np.random.default_rng(list(OBSTACLES).index(kind)), []
    with DepthEstimator(model, backend="native") as estimator:
        for sample in (each for samples in real_samples(data).values() for each in samples):
            *views, disparity_px, mask = OBSTACLES[kind](rng, sample.left, sample.right)
            result = estimator.estimate(*views)
            kept = result.confidence >= DEFAULT_MIN_CONFIDENCE
            too_far = kept & (1.2 * result.disparity_px < disparity_px)
            shares.append((too_far[mask].mean(), result.too_near[mask].mean()))
    return np.mean(shares, axis=0)


def saturated_sky(view):
    _, regions = cv2.connectedComponents((view.min(2) >= 250).view(np.uint8))
    return np.isin(regions, regions[0]) & (regions > 0)


@cache
def ordinary_shares(data, model):
    """For each set, the shares of its pixels that are kept and too near; and of sky, kept."""
    by_set, sky_kept = {}, []
    with DepthEstimator(model, backend="native") as estimator:
        for name, samples in real_samples(data).items():
            shares = []
            for sample in samples:
                result = estimator.estimate(sample.left, sample.right)
                kept = result.confidence >= DEFAULT_MIN_CONFIDENCE
                shares.append(
                    (kept[np.isfinite(sample.disparity_px)].mean(), result.too_near.mean())
                )
                if name.startswith("KITTI"):
                    sky_kept.append(kept[saturated_sky(sample.left)])
            by_set[name] = np.mean(shares, axis=0)
    return by_set, np.concatenate(sky_kept).mean()


@pytest.mark.parametrize("kind", OBSTACLES)
def test_little_of_an_obstacle_is_kept_and_reads_too_far(data, model, kind):
    assert obstacle_shares(data, model, kind)[0] <= 0.2


@pytest.mark.parametrize("kind", TOO_NEAR)
def test_a_surface_nearer_than_the_range_is_marked(data, model, kind):
    assert obstacle_shares(data, model, kind)[1] >= 0.8


def test_ordinary_pixels_are_kept_and_not_marked(data, model):
    by_set, _ = ordinary_shares(data, model)
    counts = [len(samples) for samples in real_samples(data).values()]
    kept, too_near = np.average(list(by_set.values()), axis=0, weights=counts)
    assert kept >= 0.85
    assert too_near < 0.005


def test_a_chessboard_in_range_before_a_blank_wall_is_not_marked(model):
    rng, shares = np.random.default_rng(0), []
    with DepthEstimator(model, backend="native") as estimator:
        for level in range(40, 240, 20):
            walls = rng.normal(level, 1.5, (2, 480, 640, 1)).repeat(3, 3)
            *views, _, _ = paste(board, chessboard, IN_RANGE_PX, rng, *walls)
            shares.append(estimator.estimate(*views).too_near.mean())
    assert np.mean(shares) < 0.02


def test_a_chessboard_just_past_the_range_is_not_read_one_period_off(model):
    frame, place = with_board(chessboard(np.random.default_rng(1), 200, 96), 215, left_px=230)
    result = DepthEstimator(model, backend="native").estimate(frame.left, frame.right)
    assert np.mean(result.confidence[place] >= DEFAULT_MIN_CONFIDENCE) < 0.05


def test_blank_sky_has_no_distance(data, model):
    assert ordinary_shares(data, model)[1] < 0.1


@pytest.mark.parametrize("level", [0, 20, 40, 80, 128, 255])
def test_a_blank_that_fills_the_frame_is_unknown(model, level):
    noise = np.random.default_rng(0).normal(level, 1.5, (2, 480, 640))
    result = DepthEstimator(model, backend="native").estimate(*noise.clip(0, 255).astype(np.uint8))
    assert np.mean(result.confidence >= DEFAULT_MIN_CONFIDENCE) < 0.01
    assert result.too_near.mean() < 0.01
