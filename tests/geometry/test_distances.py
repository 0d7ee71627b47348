"""A calibration that does not simply describe the views gives the right distance, or a refusal."""

import cv2
import numpy as np
import pytest

from edgestereo import load_rig
from edgestereo.formats.arrays import Size
from edgestereo.geometry.calibration.opencv import encode_rig
from edgestereo.geometry.camera_model import camera_matrix
from tests.geometry.support import (
    BASELINE_M,
    FRAME,
    camera_infos,
    depth_command,
    matrix_of,
    measure_m,
    stereo_cameras,
    write_opencv,
    write_ros,
)
from tests.support import fail

ONE_METRE = pytest.approx(1, rel=0.02)
SENSOR = Size(640, 480)
BARREL = (-0.2, 0.05, 0, 0, 0)


@pytest.mark.parametrize(
    ("fit", "matrix"),
    [
        ("crop", matrix_of(500)),
        ("resize", matrix_of(200)),
        ("512x384+100+20", camera_matrix(250, 250, 109.5, 109.5)),
    ],
)
def test_a_sensor_mode_of_another_size_needs_its_fit(tmp_path, fit, matrix):
    command = depth_command(tmp_path, stereo_cameras(matrix, BARREL))
    calib = write_opencv(tmp_path / "rig.json", matrix_of(500, SENSOR), BARREL, image_size=SENSOR)
    assert "--calib-fit" in fail(*command, "--calib", calib)
    assert measure_m(command, "--calib", calib, "--calib-fit", fit) == ONE_METRE


@pytest.mark.parametrize("do_rectify", [False, True])
def test_a_ros_roi_and_binning_are_honoured(tmp_path, do_rectify):
    roi = {"x_offset": 100, "y_offset": 20, "width": 512, "height": 384, "do_rectify": do_rectify}
    mode = {"roi": roi, "binning_x": 2, "binning_y": 2, "d": list(BARREL)}
    calib = write_ros(tmp_path, camera_infos(matrix_of(500, SENSOR), SENSOR, **mode))
    command = depth_command(tmp_path, stereo_cameras(camera_matrix(250, 250, 109.5, 109.5), BARREL))
    assert measure_m(command, "--calib", calib) == ONE_METRE


def test_a_file_with_no_size_is_not_taken_to_fit_larger_frames(tmp_path):
    command, calibrated = depth_command(tmp_path, stereo_cameras(matrix_of(250))), Size(204, 153)
    matrix = matrix_of(250 * 204 / 256, calibrated)
    calib = "--calib", write_opencv(tmp_path / "rig.json", matrix)
    assert "--calib-size" in fail(*command, *calib)
    assert "--calib-size" in fail(*command, *calib, "--calib-fit", "resize")
    fit = "--calib-fit", "resize"
    assert measure_m(command, *calib, *fit, "--calib-size", calibrated) == ONE_METRE
    write_opencv(tmp_path / "rig.json", matrix, res1=calibrated, res2=calibrated)
    assert "for 204x153 frames" in fail(*command, *calib)
    assert measure_m(command, *calib, *fit) == ONE_METRE


def test_rectified_views_need_the_focal_length_that_the_file_lacks(tmp_path):
    command = depth_command(tmp_path, stereo_cameras(matrix_of(280)))
    calib = "--calib", write_opencv(tmp_path / "rig.json", matrix_of(250), BARREL)
    assert "--focal-px" in fail(*command, *calib, "--rectified")
    assert "Add --rectified" in fail(*command, *calib, "--focal-px", 280)
    assert measure_m(command, *calib, "--rectified", "--focal-px", 280) == ONE_METRE


def test_a_verged_rig_measures_past_its_point_of_convergence(tmp_path):
    cameras = stereo_cameras(matrix_of(300), rotation=(0, 0.04, 0))
    rotation, translation = cameras[1].pose[:3, :3].copy(), cameras[1].pose[:3, 3:].copy()
    lens = matrix_of(300), np.zeros(5)
    found = cv2.stereoRectify(*lens, *lens, FRAME, rotation, translation, flags=0)
    stated = dict(zip(("R1", "R2", "P1", "P2"), found, strict=False))
    calib = write_opencv(tmp_path / "rig.json", lens[0], R=rotation, size=FRAME, **stated)
    doffs_px = stated["P2"][0, 2] - stated["P1"][0, 2]
    assert 300 * BASELINE_M / doffs_px < 1.6
    command = depth_command(tmp_path, cameras, depth_m=2.5)
    assert measure_m(command, "--calib", calib) == pytest.approx(2.5, rel=0.03)

    (saved := tmp_path / "saved.yaml").write_bytes(encode_rig(load_rig(calib), ".yaml"))
    for rig in (load_rig(calib), load_rig(saved)):
        assert rig.for_frame(FRAME).rectified().matrix(1) == pytest.approx(stated["P1"][:, :3])
        assert rig.for_rectified_input().projection(1) == pytest.approx(stated["P2"])
        half = rig.resized(Size(128, 96)).for_rectified_input()
        assert (half.doffs_px, half.is_raw) == (pytest.approx(doffs_px / 2), False)


def test_a_ros_file_in_millimetres_needs_its_unit(tmp_path):
    command = depth_command(tmp_path, stereo_cameras(matrix_of(250)))
    calib = "--calib", write_ros(tmp_path, camera_infos(matrix_of(250), FRAME, baseline=60))
    assert "--units mm" in fail(*command, *calib)
    assert measure_m(command, *calib, "--units", "mm") == ONE_METRE


def test_numbers_in_the_wrong_unit_are_refused_unless_the_rig_is_unusual(tmp_path):
    command = depth_command(tmp_path, stereo_cameras(matrix_of(250)))
    assert "in metres" in fail(*command, "--focal-px", 250, "--baseline-m", 60)
    assert "in mm" in fail(*command, "--focal-px", 3.6, "--baseline-m", 0.06)
    assert "Give --calib" in fail(*command, "--calib-fit", "crop")
    depth_m = measure_m(command, "--focal-px", 250, "--baseline-m", 0.003, "--unusual-rig")
    assert depth_m == pytest.approx(0.05, rel=0.02)
