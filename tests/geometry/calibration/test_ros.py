"""The operational parameters of `camera_info`, and its unit."""

import numpy as np
import pytest

from edgestereo import CalibrationError, load_rig
from edgestereo.formats.arrays import Size
from edgestereo.geometry.calibration.documents import Document
from edgestereo.geometry.calibration.ros import read_camera_info
from edgestereo.geometry.cameras import rig_from_cameras
from tests.geometry.support import camera_infos, matrix_of, write_ros

SENSOR = Size(752, 480)
MATRIX = matrix_of(400, SENSOR)
BARREL = [-0.25, 0.06, 0, 0, 0]


def rig_of(infos):
    return rig_from_cameras(dict(enumerate(read_camera_info(Document(each)) for each in infos)))


def roi(width, height, x, y, do_rectify=False):
    return {
        "width": width,
        "height": height,
        "x_offset": x,
        "y_offset": y,
        "do_rectify": do_rectify,
    }


@pytest.mark.parametrize(
    ("fields", "frame", "focal_px", "centre_px"),
    [
        ({"roi": roi(0, 0, 0, 0), "binning_x": 0, "binning_y": 0}, SENSOR, 400, (375.5, 239.5)),
        ({"roi": roi(640, 480, 56, 0)}, (640, 480), 400, (319.5, 239.5)),
        ({"roi": roi(640, 480, 56, 0)}, SENSOR, 400, (375.5, 239.5)),
        ({"binning_x": 2, "binning_y": 2}, (376, 240), 200, (187.5, 119.5)),
        ({"binning_x": 1, "binning_y": 2}, (752, 240), 400, (375.5, 119.5)),
        ({"roi": roi(201, 300, 106, 70), "binning_x": 2}, (100, 300), 200, (134.5, 169.5)),
        (
            {"roi": roi(1504, 960, 8, 8), "binning_x": 2, "binning_y": 2},
            SENSOR,
            400,
            (375.5, 239.5),
        ),
    ],
)
def test_roi_and_binning_set_the_intrinsics(fields, frame, focal_px, centre_px):
    rig = rig_of(camera_infos(MATRIX, SENSOR, **fields)).for_frame(frame)
    assert (rig.focal_px, rig.centre_px, rig.is_raw) == (focal_px, centre_px, False)


def test_do_rectify_moves_only_the_window_that_edgestereo_rectifies_to():
    frame = Size(120, 100)
    fixed, moved = (
        rig_of(camera_infos(MATRIX, SENSOR, d=BARREL, roi=roi(*frame, 20, 30, do_rectify)))
        for do_rectify in (False, True)
    )
    assert fixed.centre_px == (355.5, 209.5)
    assert moved.for_rectified_input().for_frame(frame).centre_px == fixed.centre_px
    middles_px = [
        np.array(rig.camera_models[0].source_maps(rig.matrix(), frame))[:, 50, 60]
        for rig in (fixed, moved)
    ]
    assert middles_px[0][0] > 100
    assert middles_px[1] == pytest.approx((60, 50), abs=1)


def test_each_camera_has_its_own_roi():
    left, right = camera_infos(MATRIX, SENSOR, roi=roi(640, 400, 50, 40))
    shifted = rig_of([left, right | {"roi": roi(640, 400, 60, 40)}])
    assert (shifted.doffs_px, shifted.is_raw) == (-10, False)
    lowered = rig_of([left, right | {"roi": roi(640, 400, 50, 46)}])
    _, y_px = lowered.camera_models[1].source_maps(lowered.matrix(1), lowered.size)
    assert y_px[100, 0] == pytest.approx(94)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"roi": roi(640, 480, 200, 0)}, "not a part of its 752x480 frame"),
        ({"binning_x": 1000}, "not a part of"),
        ({"binning_x": 1.5}, "whole numbers"),
        ({"roi": roi(640, 480, -1, 0)}, "whole numbers"),
        ({"baseline": 60}, "baseline is 60 m"),
    ],
)
def test_a_message_that_cannot_be_right_is_refused(fields, message):
    with pytest.raises(CalibrationError, match=message):
        rig_of(camera_infos(MATRIX, SENSOR, **fields))


def test_a_rig_is_raw_only_if_rectifying_would_move_its_pixels():
    assert not rig_of(camera_infos(MATRIX, SENSOR, d=[])).is_raw
    assert not rig_of(camera_infos(MATRIX, SENSOR, d=[1e-8] * 5)).is_raw
    assert rig_of(camera_infos(MATRIX, SENSOR, d=[1e-3] * 5)).is_raw
    assert rig_of(camera_infos(MATRIX, SENSOR, k=matrix_of(380, SENSOR).tolist())).is_raw


def test_a_baseline_that_could_be_centimetres_needs_its_unit(tmp_path):
    folder = write_ros(tmp_path, camera_infos(MATRIX, SENSOR, 4.5, binning_x=2, binning_y=2))
    with pytest.raises(CalibrationError, match="--units cm"):
        load_rig(folder)
    assert load_rig(folder, units="m").baseline_m == 4.5
    assert [mode.baseline_m for mode in load_rig(folder, units="cm").modes] == [0.045] * 2
    with pytest.raises(CalibrationError, match=r"baseline is 0\.0045 m"):
        load_rig(folder, units="mm")
    assert load_rig(folder, units="mm", unusual_rig=True).baseline_m == pytest.approx(0.0045)
