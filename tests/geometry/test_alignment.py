"""Views that are a known distance and angle apart, and real ones."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.geometry.alignment import SAME_PICTURE, SWAPPED, UNRECTIFIED, check_views
from edgestereo.geometry.vertical_alignment import undo_drift
from tests.support import moved, texture

SCENE = texture(520, 240)


@given(st.floats(-5, 5), st.floats(2, 150), st.floats(0.5, 1.1))
def test_a_known_offset_is_measured_and_removed(offset_px, disparity_px, gain):
    level = cv2.convertScaleAbs(moved(SCENE, -disparity_px), alpha=gain)
    problem, drift = check_views(SCENE, right := moved(level, down_px=offset_px))
    assert (problem, drift) == (None, (pytest.approx(offset_px, abs=0.1), 0))
    assert cv2.absdiff(undo_drift(right, drift), level)[8:-8].mean() < 2.5


@pytest.mark.parametrize("degrees", [-1, 0.5])
def test_a_known_roll_is_measured_and_removed(degrees):
    level = moved(SCENE, -20)
    _, drift = check_views(SCENE, right := moved(level, 0, 1, degrees))
    assert (drift.offset_px, math.degrees(drift.roll_rad)) == pytest.approx((1, degrees), abs=0.05)
    assert cv2.absdiff(undo_drift(right, drift), level)[8:-8, 8:-8].mean() < 2.5


def noisy(view, seed):
    noise = np.random.default_rng(seed).normal(0, 2, view.shape)
    return (view + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("right", "problem"),
    [
        (moved(SCENE, 3), SWAPPED),
        (moved(SCENE, 150), SWAPPED),
        (SCENE, SAME_PICTURE),
        (noisy(SCENE, 1), SAME_PICTURE),
        (moved(SCENE, -10, 12), UNRECTIFIED),
        (moved(SCENE, -40, -50), UNRECTIFIED),
    ],
    ids=range(6),
)
def test_views_that_are_no_rectified_pair_are_named(right, problem):
    assert check_views(SCENE, right).problem == problem


@pytest.mark.parametrize(
    ("left", "right"),
    [
        pytest.param(SCENE * 0 + 90, SCENE * 0 + 90, id="blank"),
        pytest.param(noisy(SCENE * 0 + 90, 0), noisy(SCENE * 0 + 90, 1), id="noise"),
        pytest.param(SCENE, SCENE * 0, id="covered"),
        pytest.param(SCENE, texture(520, 240, seed=1), id="unrelated"),
        pytest.param(SCENE[:, :1].repeat(520, 1), SCENE[:, 1:2].repeat(520, 1), id="stripes"),
        pytest.param(SCENE[:9, :9], SCENE[1:10, :9], id="tiny"),
    ],
)
def test_too_little_evidence_is_no_problem(left, right):
    assert check_views(left, right) == (None, None)


@given(st.integers(8, 60), st.floats(3, 180), st.floats(-30, 30), st.booleans())
def test_a_chessboard_raises_no_alarm(square_px, disparity_px, degrees, fills_the_view):
    board = (np.indices((700, 900)) // square_px).sum(0) % 2 * 200 + 20
    board = moved(np.dstack([board.astype(np.uint8)] * 3), roll_degrees=degrees)[200:440, 100:820]
    if not fills_the_view:
        board[:30] = board[-30:] = board[:, :200] = board[:, 480:] = 110
    views = noisy(board[:, :520], 0), noisy(moved(board, -disparity_px)[:, :520], 1)
    problem, drift = check_views(*views)
    assert problem is None
    assert drift is None or abs(drift.offset_px) < 0.25


def test_real_pairs_pass_until_they_are_swapped_or_moved(data):
    for sample in (scene.read() for each in find_benchmarks(data) for scene in each.scenes):
        problem, drift = check_views(sample.left, sample.right)
        assert (problem, abs(drift.offset_px) < 0.6, drift.roll_rad) == (None, True, 0)
        assert check_views(sample.right, sample.left).problem == SWAPPED
        assert check_views(sample.left, moved(sample.right, down_px=14)).problem == UNRECTIFIED
