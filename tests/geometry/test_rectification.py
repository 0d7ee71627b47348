import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, DepthEstimator, load_rig
from edgestereo.formats.arrays import Size, size_of
from edgestereo.formats.pairs import PairFiles, find_pairs
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.geometry.alignment import check_views
from edgestereo.geometry.camera_model import CameraModel
from edgestereo.geometry.cameras import Camera, make_pose, rig_from_cameras
from edgestereo.geometry.chessboard import find_board
from edgestereo.geometry.rectification import Rectifier
from tests.geometry.support import photograph_wall
from tests.support import texture

SIZE, BOARD = Size(320, 240), Size(9, 6)
LENSES = {"pinhole": (-0.15, 0.03, 0.002, -0.001, 0), "fisheye": (0.02, -0.01, 0, 0)}
SMALL = st.floats(-0.04, 0.04)


def cameras(lens, turn=(0.02, -0.03, 0.015), shift=(-0.1, 0.004, 0.003)):
    return {
        0: Camera(CameraModel((300, 0, 162, 0, 303, 118, 0, 0, 1), LENSES[lens], lens), size=SIZE),
        1: Camera(
            CameraModel((296, 0, 155, 0, 297, 125, 0, 0, 1), LENSES[lens], lens),
            make_pose(np.array(turn), np.array(shift)),
            SIZE,
        ),
    }


@given(st.sampled_from(list(LENSES)), st.tuples(SMALL, SMALL, SMALL), SMALL, st.floats(0.5, 20))
def test_a_point_lands_on_one_row_at_the_disparity_of_its_depth(lens, turn, rise, depth_m):
    pair = cameras(lens, turn, (-0.1, rise / 4, 0.003))
    rig, point = rig_from_cameras(pair), np.array([0.2 * depth_m, -0.1 * depth_m, depth_m, 1])
    (x, y), (other_x, other_y) = (
        model.unproject(model.project((pair[side].pose @ point)[None, :3]))[0] * rig.focal_px
        for side, model in enumerate(rig.camera_models)
    )
    assert y == pytest.approx(other_y, abs=0.01)
    along_axis_m = (rig.camera_models[0].rotation_matrix @ point[:3])[2]
    assert x - other_x == pytest.approx(rig.disparity_px_at(along_axis_m), abs=0.01)


@pytest.mark.parametrize("size", [None, "160x120"])
@pytest.mark.parametrize("lens", LENSES)
def test_raw_views_of_a_wall_give_its_distance(lens, size):
    pair = cameras(lens)
    views = [photograph_wall(camera, 2.0) for camera in pair.values()]
    options = {"rig": rig_from_cameras(pair), "backend": "onnxruntime", "size": size}
    with DepthEstimator("zero-rt", **options) as estimator:
        result = estimator.estimate(*views)
        assert np.nanmedian(result.confident_depth_m()) == pytest.approx(2, rel=0.03)
        assert (size_of(result.left), result.rig.camera_models) == (SIZE, None)
        with pytest.raises(CalibrationError, match="focal_px="):
            estimator.estimate(*views, rectified=True)


@pytest.mark.parametrize("size", [Size(240, 180), Size(100, 75)])
def test_the_resize_happens_in_the_same_pass(size):
    rig = rig_from_cameras(cameras("pinhole"))
    view = cv2.GaussianBlur(texture(*SIZE), (0, 0), 3)
    in_two = cv2.resize(Rectifier(rig, 1, SIZE)(view), size, interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(Rectifier(rig, 1, size)(view), in_two).mean() < 1.5


def raw_pairs(folder, name):
    if "mynteye" in name:
        return [
            PairFiles("", *(folder / f"{side}_fisheye_img_0.png" for side in ("left", "right")))
        ]
    cams = [folder / f"mav0/cam{side}/data" for side in (0, 1)]
    return find_pairs(*cams) if "V1" in name else find_pairs(folder)


@pytest.mark.parametrize(
    "name", ["opencv/opencv_samples", "euroc/V1_01", "euroc/mynteye_equidistant"]
)
def test_real_raw_pairs_rectify_and_only_then_pass_the_check(data, name):
    rig = load_rig(folder := data / "calibration" / name, units="m")
    errors_px, warned = [], []
    for pair in raw_pairs(folder, name):
        raw = to_rgb_pair(*pair.read())
        fitted = rig.for_frame(size_of(raw[0]))
        views = [Rectifier(fitted, side, fitted.size)(raw[side]) for side in (0, 1)]
        if "opencv" in name:
            errors_px += np.abs(np.subtract(*find_board(*views, BOARD)))[:, 1].tolist()
        problem, drift = check_views(*views)
        assert (problem, drift.largest_px(fitted.size) < 0.6) == (None, True)
        warned.append("unrectified" in str(check_views(*raw).problem))
    assert "opencv" not in name or np.median(errors_px) < 0.3
    assert np.mean(warned) > 0.6
