import json
import re
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from edgestereo import CalibrationError, load_rig
from edgestereo.formats.arrays import Size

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


@pytest.mark.parametrize("name", GOOD)
def test_a_real_file_gives_its_baseline_however_it_was_saved(data, name, tmp_path):
    source, (baseline_m, units) = data / "calibration" / name, GOOD[name]
    rig = load_rig(source, units=units)
    assert rig.baseline_m == pytest.approx(baseline_m, rel=1e-3)
    assert (rig.camera_models[0].lens == "fisheye") == bool(
        re.search("fisheye|equi|vox|t265", name)
    )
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
    first, *others = (
        load_rig(data / "calibration" / name).camera_models[1].rotation_matrix for name in names
    )
    assert all(np.allclose(first, each, atol=1e-6) for each in others)


def test_each_camera_mode_has_its_own_intrinsics(data):
    zed = load_rig(data / "calibration/zed/SN0001.conf")
    assert zed.for_frame(Size(1920, 1080)).camera_models[0].matrix[0, 2] == 1017.87
    assert zed.for_frame(Size(672, 376)).focal_px == pytest.approx(350, abs=0.1)
    with pytest.raises(CalibrationError, match=r"1280x720 or 1920x1080.*any of them"):
        replace(zed, fit="resize").for_frame(Size(640, 360))
    hd = load_rig(data / "calibration/zed/SN0001.conf", size="1280x720", fit="resize")
    assert hd.for_frame(Size(640, 360)).focal_px == zed.focal_px / 2
    oak = load_rig(data / "calibration/depthai/depthai_calib.json")
    assert oak.for_frame(Size(1280, 720)).centre_px[1] == pytest.approx(oak.centre_px[1] - 40)
    assert oak.for_frame(Size(640, 400)).focal_px == pytest.approx(oak.focal_px / 2)
    assert replace(oak, fit="resize").for_frame(Size(320, 200)).focal_px == oak.focal_px / 4
    with pytest.raises(CalibrationError, match="--calib-fit"):
        oak.for_frame(Size(320, 200))


def test_the_benchmarks_files_fit_their_own_images(data):
    views = [*data.glob("middlebury/**/im0.png"), *data.glob("eth3d/**/im0.png")]
    assert views
    for view in views:
        with PIL.Image.open(view) as image:
            rig = load_rig(view.parent)
            assert rig.for_rectified_input().for_frame(image.size) == rig
    assert load_rig(data / "sequences/highway").for_frame((1241, 376)).focal_px == 718.856


def test_a_depthai_480p_sensor_crops_its_400p_mode(tmp_path):
    camera = {"width": 640, "height": 480, "distortionCoeff": [0.0] * 14}
    camera["intrinsicMatrix"] = [[450, 0, 320], [0, 450, 240], [0, 0, 1]]
    link = {"rotationMatrix": np.eye(3).tolist(), "translation": {"x": -7.5, "y": 0, "z": 0}}
    cameras = [
        [socket, camera | {"extrinsics": link | {"toCameraSocket": following}}]
        for socket, following in ((1, 2), (2, -1))
    ]
    stereo = {"leftCameraSocket": 1, "rightCameraSocket": 2}
    content = {"cameraData": cameras, "stereoRectificationData": stereo}
    (path := tmp_path / "oak.json").write_text(json.dumps(content))
    rig = load_rig(path).for_frame(Size(640, 400))
    assert (rig.focal_px, rig.baseline_m, rig.centre_px) == (450, 0.075, (320, 200))
