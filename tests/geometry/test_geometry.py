import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, Rig, load_rig
from edgestereo.formats.arrays import Size
from edgestereo.geometry.calibration.middlebury import encode_middlebury
from edgestereo.geometry.depth import depth_from_disparity, points_from_depth
from tests.support import MIDDLEBURY_CALIB

KITTI_CALIB = """\
P0: 700 0 600 0 0 700 180 0 0 0 1 0
P1: 700 0 600 -350 0 700 180 0 0 0 1 0
"""
FOUR_CAMERAS = (
    KITTI_CALIB + "P2: 700 0 600 42 0 700 180 0 0 0 1 0\nP3: 700 0 600 -238 0 700 180 0 0 0 1 0\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "calib.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_rig(tmp_path / "calib.txt", **options)

    return load


def test_ten_pixels_is_five_metres_and_the_horizon_is_unknown():
    disparity_px = np.array([[12, 2, 1, np.nan]], np.float32)
    depth_m = depth_from_disparity(disparity_px, Rig(focal_px=500, baseline_m=0.1, doffs_px=-2))
    assert np.array_equal(depth_m, [[5, np.nan, np.nan, np.nan]], equal_nan=True)
    assert depth_m.dtype == np.float32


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


def test_middlebury_is_in_millimetres(load, tmp_path):
    rig = load(MIDDLEBURY_CALIB)
    assert (rig.focal_px, rig.baseline_m, rig.doffs_px) == (500, 0.12, 5)
    assert (rig.centre_px, rig.size) == ((90, 47), (192, 96))
    assert load(encode_middlebury(rig)) == load_rig(tmp_path) == rig
    assert load(MIDDLEBURY_CALIB.replace("doffs=5\n", ""), units="mm") == rig


@pytest.mark.parametrize("text", [MIDDLEBURY_CALIB, KITTI_CALIB], ids=["middlebury", "kitti"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# lab rig\n\n" + text.replace("\n", "  # checked\n\n").rstrip(),
        lambda text: "Calibration of May\n" + text.upper(),
        lambda text: text.replace("=", " = ").replace(" ", "\t").replace("\n", "\n  "),
        lambda text: text.replace("0 0", "0, 0"),
        lambda text: text * 2,
    ],
)
def test_a_calibration_as_people_save_it(load, text, saved):
    assert load(saved(text)) == load(text)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (MIDDLEBURY_CALIB.replace("=120", "=120,5"), {}, "Line 4 .* decimal points"),
        (MIDDLEBURY_CALIB.replace("=120", "=12 cm"), {}, "no unit"),
        (MIDDLEBURY_CALIB.replace("=120", "=nan"), {}, "Line 4"),
        (MIDDLEBURY_CALIB.replace("baseline=120\n", ""), {}, "no baseline"),
        (MIDDLEBURY_CALIB.replace("height=96\n", ""), {}, "no height"),
        (MIDDLEBURY_CALIB.replace("doffs=5", "doffs=20"), {}, "5 px apart"),
        (MIDDLEBURY_CALIB + "baseline=60", {}, "Lines 4 and 8"),
        (MIDDLEBURY_CALIB, {"units": "m"}, "always in mm"),
        (MIDDLEBURY_CALIB.encode("utf-16"), {}, "UTF-8"),
        (KITTI_CALIB[:60], {}, "Line 2 .* 12 numbers"),
        (KITTI_CALIB.replace("-350", "350"), {}, "swapped"),
        (KITTI_CALIB, {"cameras": "2,3"}, "no pair 2,3"),
        (FOUR_CAMERAS, {"cameras": "left"}, "not a pair of cameras"),
        (FOUR_CAMERAS.replace("P", "P_rect_0"), {}, "--cameras 2,3"),
        ("", {}, "empty"),
        (b" " * (10**7 + 1), {}, "limit of 10 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_calibration_that_cannot_be_used_is_named(load, text, options, message):
    with pytest.raises(CalibrationError, match=rf"calib\.txt.*{message}"):
        load(text, **options)


@pytest.mark.parametrize("cameras", ["2,3", "02 03", (2, 3), ["2", "3"], "colour"])
def test_a_pair_is_picked_out_of_four(load, cameras, caplog):
    assert load(FOUR_CAMERAS, cameras=cameras).baseline_m == pytest.approx(0.4)
    assert not caplog.text
    assert load(FOUR_CAMERAS).baseline_m == pytest.approx(0.5)
    assert "--cameras 2,3" in caplog.text


@given(st.integers(0, 90), st.text(max_size=5))
def test_a_mangled_calibration_loads_or_is_a_clear_error(tmp_path_factory, place, junk):
    path = tmp_path_factory.getbasetemp() / "mangled.txt"
    for text in (MIDDLEBURY_CALIB, KITTI_CALIB):
        path.write_text(text[:place] + junk + text[place + 1 :], encoding="utf-8")
        try:
            outcome = load_rig(path).baseline_m > 0
        except CalibrationError as error:
            outcome = path.name in str(error)
        assert outcome


@pytest.mark.parametrize(
    ("path", "cameras", "baseline_m"),
    [
        ("calibration/kitti/raw_a", "2,3", 0.533),
        ("calibration/kitti/raw_a/calib_cam_to_cam.txt", "0,1", 0.537),
        ("calibration/kitti/odometry_00", None, 0.537),
        ("sequences/highway", None, 0.537),
        ("middlebury/MiddEval3/trainingQ/Motorcycle", None, 0.193),
        ("eth3d/two_view_training/delivery_area_1l", None, 0.060),
    ],
)
def test_real_calibrations(data, path, cameras, baseline_m):
    assert load_rig(data / path, cameras=cameras).baseline_m == pytest.approx(baseline_m, abs=6e-4)
