"""Camera effects, margins and the projector's dots."""

import numpy as np
import pytest

from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic import margins
from edgestereo.data.synthetic.camera_effects import add_vignette_and_jpeg
from edgestereo.data.synthetic.margins import add_margins
from edgestereo.data.synthetic.projector import add_projector_dots
from tests.data.synthetic.support import CROP, assert_truth_matches_best, backdrop


def test_fixed_marks_are_the_same_in_both_views_and_keep_the_colours_order():
    view = np.full((64, 96, 3), (220, 120, 40), np.uint8)
    marked = [add_vignette_and_jpeg(np.random.default_rng(seed), view, view) for seed in range(100)]
    for left, right in marked:
        assert np.array_equal(left, right)
        assert left.max((0, 1)).tolist() == pytest.approx([220, 120, 40], abs=4)
    assert 15 < sum(np.ptp(left[..., 0]) > 0 for left, _ in marked) < 45


def test_margins_hide_the_ground_truth_of_what_they_cover_and_change_nothing_else():
    view = np.random.default_rng(0).integers(1, 256, (64, 96, 3), np.uint8)
    sample = StereoSample(view, view, np.full((64, 96), 3, np.float32))
    framed = [add_margins(np.random.default_rng(seed), sample) for seed in range(100)]
    for each in framed:
        known = np.isfinite(each.disparity_px)
        assert (each.left.dtype, each.disparity_px.dtype) == (np.uint8, np.float32)
        assert np.array_equal(each.left[known], view[known])
        assert known[28:36, 28:68].all()
    assert 15 < sum(np.isnan(each.disparity_px).any() for each in framed) < 45
    assert any((each.right == 0).any() for each in framed)


def test_a_margin_of_rectification_is_black_or_repeats_the_nearest_pixel(monkeypatch):
    monkeypatch.setattr(margins, "_RECTIFIED_CHANCE", 1)
    monkeypatch.setattr(margins, "_PADDED_CHANCE", 0)
    ramp = np.tile(np.arange(1, 97, dtype=np.uint8)[:, None], (64, 1, 3))
    sample, kinds = StereoSample(ramp, ramp, np.full((64, 96), 3, np.float32)), set()
    for seed in range(40):
        framed = add_margins(np.random.default_rng(seed), sample)
        row, first = framed.left[32, :, 0], np.isfinite(framed.disparity_px[32]).argmax()
        if first > 1:
            kinds.add(black := row[0] == 0)
            assert row[:first] == pytest.approx(0 if black else row[first], abs=1)
    assert kinds == {True, False}


def test_dots_give_a_blank_wall_a_match_at_its_disparity():
    assert_truth_matches_best(*add_projector_dots(np.random.default_rng(0), *backdrop(CROP, 7.4)))
