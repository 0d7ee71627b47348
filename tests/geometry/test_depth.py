import numpy as np

from edgestereo import Rig
from edgestereo.geometry.depth import depth_from_disparity


def test_ten_pixels_is_five_metres_and_the_horizon_is_unknown():
    disparity_px = np.array([[12, 2, 1, np.nan]], np.float32)
    depth_m = depth_from_disparity(disparity_px, Rig(focal_px=500, baseline_m=0.1, doffs_px=-2))
    assert np.array_equal(depth_m, [[5, np.nan, np.nan, np.nan]], equal_nan=True)
    assert depth_m.dtype == np.float32
