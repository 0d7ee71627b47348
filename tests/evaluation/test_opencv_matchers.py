import numpy as np
import pytest

from edgestereo.evaluation.opencv_matchers import OPENCV_MATCHERS, fill_holes
from tests.support import shifted_pair


def test_holes_take_the_farther_side():
    holed_px = np.array([[-1, 9, -1, -1, 4, -1], [-1] * 6], np.float32)
    assert fill_holes(holed_px).tolist() == [[9, 9, 4, 4, 4, 4], [0] * 6]


@pytest.mark.parametrize("name", OPENCV_MATCHERS)
def test_a_matcher_matches_up_to_the_borders(name):
    matcher, pair = OPENCV_MATCHERS[name], shifted_pair(10)
    disparity_px = matcher.disparity(*pair, 32)
    assert disparity_px.shape == (96, 192)
    assert np.abs(disparity_px[:, 16:-4] - 10).max() < 0.5
    # The padding gives these columns a result of their own, before any hole is filled.
    steps = matcher.create(32).compute(*(matcher.pad(view, 32) for view in pair))
    assert (steps[4:-4, 32 + matcher.margin_px :][:, 16:32] > 0).mean() > 0.95
