import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, load_rig
from edgestereo.geometry.calibration.middlebury import encode_middlebury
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
        (MIDDLEBURY_CALIB.replace("=120", "=0.12"), {}, "always in mm: correct the file"),
        (KITTI_CALIB.replace("-350", "-350000"), {}, "baseline is 500 m.*--units mm"),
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
