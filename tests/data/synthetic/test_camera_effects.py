"""Camera effects, margins and the projector's dots."""

import numpy as np
import pytest

from edgestereo.data.sample import StereoSample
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


def test_dots_give_a_blank_wall_a_match_at_its_disparity():
    assert_truth_matches_best(*add_projector_dots(np.random.default_rng(0), *backdrop(CROP, 7.4)))
