from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, Rig
from edgestereo.formats.arrays import Size
from edgestereo.geometry.depth import depth_from_disparity, points_from_depth

HD = Rig(focal_px=700, baseline_m=0.1, doffs_px=10, centre_px=(650, 350), size=Size(1280, 720))


def test_numpy_values_and_a_size_as_text_give_the_same_rig():
    numbers = {"focal_px": np.float32(700), "baseline_m": np.array([0.1]), "doffs_px": 10}
    for size in ("1280x720", np.array([1280, 720])):
        rig = Rig(**numbers, centre_px=np.array([[650], [350]]), size=size)
        assert (rig, hash(rig), str(rig.size)) == (HD, hash(HD), "1280x720")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("focal_px", "700"),
        ("baseline_m", None),
        ("baseline_m", np.array([0.1, 0, 0])),
        ("centre_px", 650),
        ("size", (720, 1280, 3)),
    ],
)
def test_a_value_of_another_type_is_refused_by_name(name, value):
    with pytest.raises(CalibrationError, match=name):
        replace(HD, **{name: value})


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
    large = rig.resized(Size(6 * factor, 4 * factor))
    points = points_from_depth(depth_from_disparity(np.full((4, 6), 20, "f4"), rig), rig)
    disparity_px = np.full((4 * factor, 6 * factor), 20 * factor, "f4")
    blocks = points_from_depth(depth_from_disparity(disparity_px, large), large)
    assert blocks.reshape(4, factor, 6, factor, 3).mean((1, 3)) == pytest.approx(points, abs=1e-4)
    x, y, z = points[3, 5]
    assert (focal_px * x / z + 2.2, focal_px * aspect * y / z + 1.7) == pytest.approx((5, 3))


@pytest.mark.parametrize(
    ("fit", "frame", "focal_px", "centre_px"),
    [
        (None, (1280, 720), 700, (650, 350)),
        ("crop", (1280, 720), 700, (650, 350)),
        ("resize", (640, 360), 350, (324.75, 174.75)),
        ("resize", (853, 480), 466.48, (433, 233.17)),
        ("Crop", (640, 480), 700, (330, 230)),
        ("640x360+600+20", (640, 360), 700, (50, 330)),
        ("640X360 +600+20", (1280, 720), 1400, (100.5, 660.5)),
    ],
)
def test_a_fit_sets_the_intrinsics(fit, frame, focal_px, centre_px):
    rig = replace(HD, fit=fit).for_frame(frame)
    expected = focal_px, focal_px / 70, *centre_px
    assert (rig.focal_px, rig.doffs_px, *rig.centre_px) == pytest.approx(expected, abs=0.01)
    assert rig.for_frame(frame) == rig


@pytest.mark.parametrize(
    ("fit", "frame", "message"),
    [
        (None, (640, 360), "1280x720 frames, but each view here is 640x360.*--calib-fit.*resize"),
        (None, (2560, 1440), "--calib-fit"),
        ("resize", (640, 480), "keeps the aspect ratio"),
        ("crop", (1920, 1080), "does not fit"),
        ("640x360+700+0", (640, 360), "does not fit"),
        ("0x360+0+0", (640, 360), "Give resize, crop"),
        ("stretch", (640, 360), "Give resize, crop"),
    ],
)
def test_frames_that_the_rig_does_not_describe_are_refused(fit, frame, message):
    with pytest.raises(CalibrationError, match=message):
        replace(HD, fit=fit).for_frame(frame)


def test_a_rig_with_no_size_fits_frames_around_its_centre():
    assert Rig(focal_px=700, baseline_m=0.1).for_frame((101, 51)).centre_px == (50, 25)
    rig = Rig(focal_px=700, baseline_m=0.5, centre_px=(499.5, 249.5))
    assert rig.for_frame((880, 580)).focal_px == 700
    for frame in (870, 500), (1000, 590):
        with pytest.raises(CalibrationError, match="--calib-size"):
            rig.for_frame(frame)


@pytest.mark.parametrize(
    ("centre_px", "own", "resized"),
    [
        ((427.3, 236.9), (848, 480), (960, 540)),
        ((652.4, 371.2), (1280, 720), (1152, 648)),
        ((799.5, 599.5), (1600, 1200), (1536, 1152)),
        ((320, 240), (640, 480), (672, 504)),
    ],
)
def test_a_rig_with_no_size_refuses_frames_that_its_centre_shows_resized(centre_px, own, resized):
    rig = Rig(focal_px=700, baseline_m=0.5, centre_px=centre_px)
    assert rig.for_frame(own).focal_px == 700
    with pytest.raises(CalibrationError, match="--calib-size"):
        rig.for_frame(resized)


@pytest.mark.parametrize(("focal_px", "baseline_m"), [(700, 12), (700, 0.00012), (50, 0.12)])
def test_numbers_in_another_unit_are_refused(focal_px, baseline_m):
    with pytest.raises(CalibrationError, match="unusual_rig=True"):
        Rig(focal_px=focal_px, baseline_m=baseline_m)
    rig = Rig(focal_px=focal_px, baseline_m=baseline_m, unusual_rig=True)
    assert rig.for_frame((640, 480)).rectified().baseline_m == baseline_m


def test_a_tiny_frame_may_have_a_short_focal_length():
    assert HD.resized(Size(32, 18)).rectified().focal_px == 17.5
    assert Rig(focal_px=40, baseline_m=0.1, size=(64, 48)).focal_px == 40


@pytest.mark.parametrize("value", [0, -0.1, float("nan"), float("inf")])
def test_a_rig_needs_a_positive_baseline(value):
    with pytest.raises(CalibrationError, match="baseline"):
        Rig(focal_px=500, baseline_m=value)
