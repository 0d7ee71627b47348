import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, Rig
from edgestereo.formats.arrays import Size
from edgestereo.geometry.depth import depth_from_disparity, points_from_depth


@given(
    st.floats(100, 2000),
    st.floats(0.02, 1),
    st.floats(-5, 50),
    st.floats(0.9, 1.1),
    st.integers(2, 5),
)
def test_a_block_of_an_enlarged_frame_sees_the_same_point(
    focal_px, baseline_m, doffs_px, aspect, factor
):
    rig = Rig(
        focal_px=focal_px,
        focal_y_px=focal_px * aspect,
        baseline_m=baseline_m,
        doffs_px=doffs_px,
        centre_px=(2.2, 1.7),
        size=Size(6, 4),
    )
    large = rig.for_frame(Size(6 * factor, 4 * factor))
    points = points_from_depth(depth_from_disparity(np.full((4, 6), 20, "f4"), rig), rig)
    disparity_px = np.full((4 * factor, 6 * factor), 20 * factor, "f4")
    blocks = points_from_depth(depth_from_disparity(disparity_px, large), large)
    assert blocks.reshape(4, factor, 6, factor, 3).mean((1, 3)) == pytest.approx(points, abs=1e-4)
    x, y, z = points[3, 5]
    assert (focal_px * x / z + 2.2, focal_px * aspect * y / z + 1.7) == pytest.approx((5, 3))


def test_a_frame_that_the_rig_does_not_describe():
    rig = Rig(focal_px=700, baseline_m=0.1, size=Size(1280, 720))
    assert rig.for_frame(Size(853, 480)).focal_px == pytest.approx(466.5, abs=0.1)
    with pytest.raises(CalibrationError, match="1280x720 frames, but each view here is 640x480"):
        rig.for_frame(Size(640, 480))
    with pytest.raises(CalibrationError, match="does not suit 620x188"):
        Rig(focal_px=700, baseline_m=0.5, centre_px=(607, 185)).for_frame(Size(620, 188))


@pytest.mark.parametrize("value", [0, -0.1, float("nan"), float("inf")])
def test_a_rig_needs_a_positive_baseline(value):
    with pytest.raises(CalibrationError, match="baseline"):
        Rig(focal_px=500, baseline_m=value)
