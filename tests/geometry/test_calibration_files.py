"""Files as users saved them, and small ones of our own for what those do not show."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, load_rig
from edgestereo.formats.arrays import Size
from edgestereo.geometry.calibration.opencv import encode_rig

OPENCV = """\
%YAML:1.0
---
K1: [500, 0, 320, 0, 500, 240, 0, 0, 1]
K2: !!opencv-matrix
  rows: 3
  cols: 3
  dt: d
  data: [510., 0, 330, 0, 510., 235, 0, 0, 1]
D1: [-0.2, 0.05, 1e-03, 0, 0]
D2: [-0.2, 0.05, 0, 0, 0]
R: [0.01, -0.02, 0.005]
T: [-120, 0, 0]
"""
GOOD = {
    "opencv/opencv_samples": (3.343, "m"),
    "opencv/rig_d_K1D1": (0.12007, "mm"),
    "opencv/rig_e_xml": (0.60269, "mm"),
    "npz/rig_b/stereo_calibration_pinhole.npz": (0.1013, "m"),
    "npz/rig_b/stereo_calibration_fisheye.npz": (0.1013, "m"),
    "ros/rig_a": (0.0597, None),
    "ros/rig_a/ost.txt": (0.0597, None),
    "kalibr/msckf_euroc": (0.110, None),
    "kalibr/voxblox_euroc": (0.110, None),
    "kalibr/openvins_euroc_mav": (0.110, None),
    "kalibr/openvins_rs_t265": (0.0627, None),
    "euroc/V1_01": (0.110, None),
    "euroc/mynteye_equidistant": (0.1203, None),
    "zed/SN0001.conf": (0.120, None),
    "zed/SN00000002.conf": (0.1203, None),
    "depthai/calib_data_v5.json": (0.0745, None),
    "depthai/depthai_calib.json": (0.0738, None),
}


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (path := tmp_path / "rig.yml").write_text(text)
        return load_rig(path, **options)

    return load


@pytest.mark.parametrize("name", GOOD)
def test_a_real_file_gives_its_baseline_however_it_was_saved(data, name, tmp_path):
    source, (baseline_m, units) = data / "calibration" / name, GOOD[name]
    rig = load_rig(source, units=units)
    assert rig.baseline_m == pytest.approx(baseline_m, rel=1e-3)
    assert (rig.optics[0].lens == "fisheye") == bool(re.search("fisheye|equi|vox|t265", name))
    for path in [source] if source.is_file() else source.rglob("*.*"):
        copy = tmp_path / (path.name if path == source else path.relative_to(source))
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npz":
            shutil.copy(path, copy.with_suffix(".NPZ"))
        elif path.suffix not in (".png", ".jpg"):
            comment = "" if path.suffix in (".json", ".xml") else "# lab rig\n"
            text = f"\ufeff\n{comment}{path.read_text()}\n\n".replace("\n", "\n\n")
            copy.with_suffix(path.suffix.upper()).write_text(text, "utf-8", newline="\r\n")
    assert load_rig(tmp_path, units=units) == rig


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("opencv/rig_b_swapped", "swapped. Give --cameras 1,0"),
        ("ros/rig_b_swapped", "swapped. Give --cameras 1,0"),
        ("opencv/rig_a_degenerate", "failed: its rectified focal length"),
        ("npz/rig_a_degenerate", "failed: it puts one camera in front"),
        ("opencv/rig_d_K1D1", r"baseline is 120\.07.*--units"),
        ("npz/rig_b", "Name one"),
        ("ros/rig_a/left.yaml", "one camera"),
        ("opencv/rig_e_xml/intrinsics.xml", "no R. Give the file"),
    ],
)
def test_a_real_file_that_cannot_be_used_names_the_remedy(data, name, message):
    with pytest.raises(CalibrationError, match=message):
        load_rig(data / "calibration" / name)


def test_the_remedy_for_swapped_cameras_works(data):
    folder = data / "calibration/ros/rig_b_swapped"
    rig = load_rig(folder, cameras="1,0")
    assert rig == load_rig(folder / "right.yaml", folder / "left.yaml")
    assert rig.baseline_m == pytest.approx(32.5464 / 515.6385, rel=1e-4)


def test_three_statements_of_one_rig_agree(data):
    names = "euroc/V1_01", "kalibr/msckf_euroc", "kalibr/openvins_euroc_mav"
    first, *others = (load_rig(data / "calibration" / name).optics[1].turn for name in names)
    assert all(np.allclose(first, each, atol=1e-6) for each in others)


def test_each_camera_mode_has_its_own_intrinsics(data):
    zed = load_rig(data / "calibration/zed/SN0001.conf")
    assert zed.for_frame(Size(1920, 1080)).optics[0].matrix[0, 2] == 1017.87
    assert zed.for_frame(Size(672, 376)).focal_px == pytest.approx(350, abs=0.1)
    with pytest.raises(CalibrationError, match=r"1280x720 or 1920x1080.*any of them"):
        zed.for_frame(Size(640, 360))
    oak = load_rig(data / "calibration/depthai/depthai_calib.json")
    assert oak.for_frame(Size(1280, 720)).centre_px[1] == pytest.approx(oak.centre_px[1] - 40)
    assert oak.for_frame(Size(640, 400)).focal_px == pytest.approx(oak.focal_px / 2)


def test_old_line_ends_and_pasted_spaces_change_nothing(load):
    pasted = OPENCV.replace("\n", "\r").replace(": ", ":\xa0")
    assert load(pasted, units="mm") == load(OPENCV, units="mm")


def test_a_unit_is_never_guessed_at(load):
    with pytest.raises(CalibrationError, match=r"baseline is 120,.*--units"):
        load(OPENCV)
    assert load(OPENCV, units="MM") == load(OPENCV + "units: mm")
    assert load(OPENCV.replace("-120", "-4"), units="25 mm").baseline_m == pytest.approx(0.1)
    with pytest.raises(CalibrationError, match="does not suit 640x360"):
        load(OPENCV, units="mm").for_frame(Size(640, 360))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", 0, 0]\nD2: [-0.2, 0.05, 0, 0, 0]", ", 0]\nD2: [0, 0, 0, 0]", "--lens fisheye"),
        ("[-120, 0, 0]", "[0, -120, 0]", "one above the other"),
        ("[-120, 0, 0]", "[0, 0, 0]", "baseline is 0"),
        ("[-120, 0, 0]", "[-120,5, 0,0, 0,0]", "3 finite numbers"),
        ("[-120, 0, 0]", "[-120, .nan, 0]", "3 finite numbers"),
        ("-0.2, 0.05, 1e-03", "-2, 0, 0", "folds the picture"),
        ("500, 0, 320, 0, 500, 240, 0, 0, 1", "500, 0, 0, 0, 500, 0, 320, 240, 1", "transpose"),
        ("[0.01, -0.02, 0.005]", "[1, 0, 0, 0, 1, 0, 0, 0, 2]", "no rotation matrix"),
        ("T:", "T: [-60, 0, 0]\nT:", "Line 13 gives T a second time"),
        ("T:", "format_version: 2\nT:", "later release"),
        ("T:", "distortion_model: omni\nT:", "lens model is 'omni'"),
        ("  rows", "\trows", "line 5"),
    ],
)
def test_a_wrong_calibration_is_named(load, old, new, message):
    with pytest.raises(CalibrationError, match=message):
        load(OPENCV.replace(old, new), units="mm")


def test_an_npz_is_never_unpickled_and_aliases_do_not_multiply(load, tmp_path):
    np.savez(path := tmp_path / "rig.npz", T=np.array([print], object), K1=np.eye(3))
    with pytest.raises(CalibrationError, match="no K2"):
        load_rig(path)
    nested = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(CalibrationError, match="finite numbers"):
        load(OPENCV.replace("T: [-120, 0, 0]", f"a0: &a0 [1]\n{nested}T: *a12"))


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".xml"])
@pytest.mark.parametrize("raw", [True, False])
def test_a_saved_rig_opens_here_and_in_opencv(load, tmp_path, suffix, raw):
    rig = load(OPENCV, units="mm").for_frame(Size(640, 480))
    rig = rig if raw else rig.rectified()
    (path := tmp_path / f"saved{suffix}").write_bytes(encode_rig(rig, suffix))
    again = load_rig(path)
    assert again.projection(1) == pytest.approx(rig.projection(1))
    assert (again.optics, again.size) == (rig.optics, rig.size)
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    assert storage.getNode("P2").mat() == pytest.approx(rig.projection(1))
    assert suffix != ".json" or json.loads(path.read_text())["units"] == "m"


@given(st.integers(0, len(OPENCV)), st.text("0-.,:[]{}&*!\n e", max_size=4))
def test_a_mangled_file_loads_or_is_a_clear_error(tmp_path_factory, place, junk):
    path = tmp_path_factory.getbasetemp() / "mangled.yml"
    path.write_text(OPENCV[:place] + junk + OPENCV[place + 1 :])
    try:
        outcome = load_rig(path, units="mm").baseline_m > 0
    except CalibrationError as error:
        outcome = path.name in str(error)
    assert outcome
