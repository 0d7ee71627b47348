"""The check that stands between the network and every caller or sink."""

import itertools

import cv2
import numpy as np
import pytest

from edgestereo import CalibrationError, DepthEstimator, Rig
from edgestereo.data.demo_pair import motorcycle
from edgestereo.data.metrics import measure_errors
from edgestereo.geometry.cameras import rig_from_cameras
from edgestereo.runtime import alignment, health
from edgestereo.runtime.sources.base import Source, SourceOptions
from tests.geometry.support import matrix_of, photograph_wall, stereo_cameras
from tests.geometry.test_rectification import cameras
from tests.support import moved, shifted_pair, texture

RIG = Rig(focal_px=500, baseline_m=0.1)
WALL = texture(700, 160)


def sliding(number, disparity_px=10):
    """A wall at 5 m that passes by at 4 px a frame."""
    return tuple(WALL[:, 4 * number + x :][:, :256] for x in (0, disparity_px))


@pytest.fixture(scope="module")
def estimator():
    with DepthEstimator("zero-rt", rig=RIG) as opened:
        yield opened


class Scripted(Source):
    def __init__(self, pairs, timestamps_ns=None, rig=RIG, **details):
        super().__init__([], SourceOptions(rig=rig))
        self._frames = zip(pairs, timestamps_ns or itertools.count(0, 10**8 // 3), strict=False)
        self._details = details

    @classmethod
    def accepts(cls, name):
        return False

    def read(self):
        for pair, timestamp_ns in self._frames:
            return self.make_frame(pair, timestamp_ns=timestamp_ns, **self._details)
        raise EOFError


def replay(estimator, *arguments, **details):
    with estimator.open_stream(Scripted(*arguments, **details)) as stream:
        return list(stream)


def flagged(frames, word):
    """The numbers of the frames with this problem. They have no distance, and the others have."""
    for frame in frames:
        assert np.isfinite(frame.confident_depth_m(0)).any() == (not frame.problems)
    assert all(word in problem for frame in frames for problem in frame.problems)
    return [number for number, frame in enumerate(frames) if frame.problems]


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda left, right: (right, left), "swapped"),
        (lambda left, _: (left, left), "one picture"),
        (lambda left, right: (left, moved(right, down_px=6)), "too far apart"),
        (lambda left, right: (left, moved(right, down_px=20)), "unrectified"),
    ],
)
def test_a_pair_with_a_problem_gets_no_distance_and_the_next_inherits_nothing(
    estimator, change, word
):
    before = estimator.estimate(*sliding(0))
    result = estimator.estimate(*change(*sliding(0)))
    assert flagged([result], word) == [0]
    assert np.isnan(result.points_m()).all()
    assert estimator.check_alignment(*change(*sliding(0))) == result.problems[0]
    assert np.array_equal(estimator.estimate(*sliding(0)).depth_m, before.depth_m, equal_nan=True)
    assert flagged(replay(estimator, [change(*sliding(n)) for n in range(3)]), word) == [0, 1, 2]


def test_a_blank_or_half_covered_pair_is_unknown_and_no_problem(estimator):
    for left in (WALL * 0, WALL):
        result = estimator.estimate(left, WALL * 0)
        assert (result.problems, np.isfinite(result.depth_m).mean() < 0.01) == ((), True)


def test_drift_is_corrected_unless_that_is_turned_off(estimator):
    sample = motorcycle().sample
    drifted = moved(sample.right, down_px=2.5)

    def bad_percent(result):
        return measure_errors(result.disparity_px, sample.disparity_px, 2).bad_percent

    clean = bad_percent(estimator.estimate(sample.left, sample.right))
    assert bad_percent(estimator.estimate(sample.left, drifted)) < 1.1 * clean
    uncorrected = DepthEstimator("zero-rt", level_rows=False).estimate(sample.left, drifted)
    assert bad_percent(uncorrected) > 2 * clean
    assert "do not line up" in uncorrected.problems[0]


def test_a_stream_checks_now_and_then_and_one_odd_check_changes_nothing(estimator, monkeypatch):
    checked, check = [], alignment.check_views

    def odd_once(*views):
        checked.append(None)
        return check(*(views[::-1] if len(checked) == 2 else views))

    monkeypatch.setattr(alignment, "check_views", odd_once)
    assert flagged(replay(estimator, map(sliding, range(30))), "") == []
    assert len(checked) == 4


def test_a_stream_follows_a_swap_at_once_and_its_end_soon(estimator):
    pairs = [sliding(n)[:: -1 if 3 <= n < 8 else 1] for n in range(20)]
    found = flagged(replay(estimator, pairs), "swapped")
    assert found == list(range(3, 3 + len(found)))
    assert 5 <= len(found) <= 12


def test_a_stream_folds_a_new_drift_into_its_maps_and_replays_alike(estimator):
    pair = cameras("pinhole")
    left, right = (photograph_wall(camera, 2.0) for camera in pair.values())
    pairs = [(left // 2 + n, moved(right, down_px=3 * (n > 1)) // 2 + n) for n in range(16)]
    first, second = (replay(estimator, pairs, rig=rig_from_cameras(pair)) for _ in range(2))
    assert all(
        np.array_equal(a.disparity_px, b.disparity_px) for a, b in zip(first, second, strict=True)
    )
    assert np.abs(first[-1].disparity_px - first[0].disparity_px)[20:-20, 40:-20].mean() < 0.15
    assert first[-1].confident_share > 0.95 * first[0].confident_share


@pytest.mark.parametrize("pitch_rad", [0.01, 0.06], ids=["like a drift", "far"])
def test_views_that_are_rectified_already_get_no_distance_from_a_raw_rig(pitch_rad):
    # The yaw would change every disparity by 5 px.
    pair = stereo_cameras(matrix_of(250), rotation=(pitch_rad, 0.02, 0))
    rig, raw = rig_from_cameras(dict(enumerate(pair))), [photograph_wall(e, 1) for e in pair]
    with DepthEstimator("zero-rt", rig=rig) as estimator:
        once = estimator.estimate(*raw)
        assert np.nanmedian(once.depth_m) == pytest.approx(1, rel=0.03)
        assert flagged([estimator.estimate(once.left, once.right)], "--rectified") == [0]
        pairs = [(once.left // 2 + n, once.right // 2 + n) for n in range(12)]
        assert len(flagged(replay(estimator, pairs, rig=rig), "--rectified")) == 12


def test_a_view_that_stands_while_the_other_moves_is_frozen_at_once(estimator):
    pairs = [(sliding(n)[0], sliding(2 if 2 < n < 6 else n)[1]) for n in range(8)]
    assert flagged(replay(estimator, pairs), "right view is frozen") == [3, 4, 5]


def compressed(left, right):
    """A frozen view of a compressed video changes a little from frame to frame."""
    noise = np.random.default_rng(int(left.sum() + right.sum())).integers(-3, 4, (2, *left.shape))
    return tuple((np.stack([left, right]) + noise).clip(0, 255).astype(np.uint8))


def test_a_frozen_view_is_found_in_compressed_video_too(estimator):
    pairs = [compressed(sliding(n)[0], sliding(2 if 2 < n < 6 else n)[1]) for n in range(8)]
    assert flagged(replay(estimator, pairs), "right view is frozen") == [3, 4, 5]


def test_a_change_that_one_camera_sees_in_a_still_scene_is_no_freeze(estimator):
    left, right = sliding(0)
    with_arm = np.hstack([texture(90, 160, seed=3), left[:, 90:]])
    pairs = [compressed(each, right) for each in (left, with_arm, with_arm // 2 + 30, left)]
    assert flagged(replay(estimator, pairs), "") == []


def test_one_camera_twice_never_reads_as_free_space(estimator):
    pairs = [compressed(*sliding(n, 10 * (n < 3))) for n in range(6)]
    frames = replay(estimator, pairs)
    assert flagged(frames, "one picture") == [3, 4, 5]
    assert not any(each.too_far.any() for each in frames)


def test_depth_comes_back_with_a_view_that_was_black(estimator):
    pairs = [(sliding(n)[0] * (n != 1), sliding(n)[1]) for n in range(5)]
    assert flagged(replay(estimator, pairs), "left view is black") == [1]


def test_a_capped_lens_with_noise_is_named(estimator):
    capped = np.random.default_rng(0).normal(16, 3, (160, 256)).clip(0).astype(np.uint8)
    assert flagged(replay(estimator, [(sliding(0)[0], capped)]), "right view is blank") == [0]


def test_frames_of_a_new_size_are_refused_where_the_rig_has_none(estimator):
    smaller = [cv2.resize(view, (192, 120)) for view in sliding(1)]
    with pytest.raises(CalibrationError, match="change from 256x160 to 192x120"):
        replay(estimator, [sliding(0), smaller])


def test_a_view_with_no_noise_beside_one_with_noise_is_frozen_soon(estimator):
    left, right = sliding(0)
    pairs = [(left, right // 2 * 2 + number % 2) for number in range(12)]
    assert flagged(replay(estimator, pairs), "left view is frozen") == [10, 11]


def test_a_still_scene_is_frozen_only_once_its_clock_stops(estimator):
    assert flagged(replay(estimator, [sliding(0)] * 20, [*range(18), 17, 17]), "frozen") == [18, 19]


@pytest.mark.parametrize(("level", "word"), [(3, "black"), (120, "nothing to match")])
def test_a_camera_that_sees_nothing_is_not_healthy(estimator, level, word):
    blanks = np.random.default_rng(0).normal(level, 1, (2, 2, 160, 256)).clip(0).astype(np.uint8)
    with estimator.open_stream(Scripted([sliding(0), *map(tuple, blanks)])) as stream:
        assert flagged(list(stream), word) == [1, 2]
        assert (stream.status.healthy, stream.status.withheld) == (False, 2)


def test_skew_is_a_problem_only_while_the_view_moves(estimator):
    smooth = cv2.GaussianBlur(WALL, (0, 0), 1)
    pairs = [[smooth[:, start + x :][:, :256] for x in (0, 10)] for start in (0, 0, 14, 28, 28)]
    assert flagged(replay(estimator, pairs, skew_ms=12), "exposures") == [2, 3]
    assert flagged(replay(estimator, pairs, skew_ms=0.5), "") == []


def test_no_problem_hides_an_obstacle(estimator):
    left, right = shifted_pair(10, 768, 192)
    left[32:160, 450:650] = right[32:160, 190:390] = texture(200, 128, seed=5)
    *_, frozen = replay(estimator, [(left, right)] * 2, [7, 7])
    assert frozen.problems
    assert frozen.too_near[40:152, 460:640].mean() > 0.8


def test_a_stream_is_unhealthy_before_its_first_frame_and_once_they_stop(monkeypatch):
    now_s = [0.0]
    monkeypatch.setattr(health, "time", type("Clock", (), {"monotonic": lambda: now_s[0]}))
    watched = health.Health(Scripted([]))
    assert not watched.status().healthy
    watched.add_frame(0, ())
    assert watched.status().healthy
    now_s[0] = 3
    assert watched.status().problems == ("No new depth is being made.",)
