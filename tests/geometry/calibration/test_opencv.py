import json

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


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (path := tmp_path / "rig.yml").write_text(text)
        return load_rig(path, **options)

    return load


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
        ("[0.01, -0.02, 0.005]", "[1, 0, 0, 0, 1, 0, 0, 0, 2]", "matrices is not valid"),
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
    assert (again.camera_models, again.size) == (rig.camera_models, rig.size)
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
