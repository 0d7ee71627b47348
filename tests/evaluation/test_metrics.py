import numpy as np

from edgestereo.data.metrics import mean_errors, measure_errors, most_confident, near_depth_edges
from tests.evaluation.support import GT_DISPARITY_PX


def test_the_metrics_are_the_benchmarks():
    gt_disparity_px = np.array([[10, 100, 10, 10, np.inf, np.nan]], np.float32)
    found_px = np.array([[14, 104, 13, 10, 0, 0]], np.float32)
    assert measure_errors(found_px, gt_disparity_px, 3) == (2.75, 50, 25)
    assert measure_errors(found_px, gt_disparity_px, 3, gt_disparity_px > 50) == (4, 100, 0)
    assert mean_errors([(1, 10, 0), None, (3, 30, 2)]) == (2, 20, 1)


def test_a_step_is_an_edge_for_three_pixels_and_a_slope_is_none():
    sloped_px = GT_DISPARITY_PX + np.arange(192, dtype=np.float32) * 0.6
    assert np.array_equal(np.flatnonzero(near_depth_edges(sloped_px).any(1)), range(21, 27))
    sloped_px[1::2] = np.nan
    assert np.array_equal(np.flatnonzero(near_depth_edges(sloped_px).any(1)), [22, 24])


def test_the_confident_share_is_of_the_pixels_with_truth():
    gt_disparity_px = np.array([[5] * 10 + [np.inf] * 10], np.float32)
    kept = most_confident(np.linspace(0, 1, 20)[None], gt_disparity_px)
    assert np.array_equal(np.flatnonzero(kept), range(2, 10))
