"""Building a validated rig from calibrated cameras, whichever format they came from."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.camera_model import CameraModel, as_tuple, camera_matrix
from edgestereo.geometry.rig import Rig

Cameras = str | Sequence[int | str]
_FAILED = (
    "The calibration failed: {}. Calibrate again, with the board tilted and all over the frame."
)
_MAX_ROTATION_DEGREES = 40
# The distortion polynomial must be monotonic at least this far towards the corners.
_MIN_VALID_RADIUS_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class Camera:
    model: CameraModel
    pose: Array = field(default_factory=lambda: np.eye(4))  # from a shared frame to this camera's
    size: Size | None = None
    rectified_matrix: Array | None = None  # the file's own, which goes with `model.rotation`


def make_pose(rotation: Array, translation: Array) -> Array:
    """Return the 4x4 pose of a rotation matrix or vector, and a translation."""
    pose = np.eye(4)
    pose[:3, :3] = rotation.reshape(3, 3) if rotation.size == 9 else cv2.Rodrigues(rotation)[0]
    pose[:3, 3] = translation.ravel()
    return check_pose(pose)


def check_pose(pose: Array) -> Array:
    rotation = pose[:3, :3]
    is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=5e-3)
    if not is_rotation or np.linalg.det(rotation) < 0 or not np.allclose(pose[3], [0, 0, 0, 1]):
        raise CalibrationError("One of its rotation matrices is not valid. Copy the file again.")
    return pose


def camera_from_projection(model: CameraModel, projection: Array, size: Size | None) -> Camera:
    """Return the camera of a rectified projection matrix, whose last column gives its pose."""
    matrix = projection.reshape(3, 4)[:, :3]
    if min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise CalibrationError(_FAILED.format(f"its rectified focal length is {matrix[0, 0]:g} px"))
    shift = projection.reshape(3, 4)[:, 3] / [matrix[0, 0], matrix[1, 1], 1]
    unrectify = model.rotation_matrix.T
    return Camera(model, make_pose(unrectify, unrectify @ shift), size, matrix)


def rectified_camera(projection: Array, size: Size | None) -> Camera:
    """Return the camera of views that are rectified already."""
    model = CameraModel(as_tuple(projection.reshape(3, 4)[:, :3]), (0,) * 5)
    return camera_from_projection(model, projection, size)


def pick_pair(available: Sequence[int], cameras: Cameras | None) -> tuple[int, int]:
    """Return the left and right camera numbers that the user chose, or the only two."""
    listed = ", ".join(map(str, available))
    if len(available) < 2:
        raise CalibrationError("It describes one camera, not two. Give the other one's file too.")
    if cameras is None and len(available) > 2:
        raise CalibrationError(f"It describes cameras {listed}. Pick two, as in --cameras 0,1.")
    chosen = available if cameras is None else cameras
    text = chosen if isinstance(chosen, str) else ",".join(map(str, chosen))
    numbers = re.findall(r"\d{1,3}", text)
    if len(numbers) != 2:
        raise CalibrationError(f"{cameras!r} is not a pair of cameras. Give two numbers, like 2,3.")
    left, right = map(int, numbers)
    if left == right or not {left, right} <= set(available):
        raise CalibrationError(f"It has no pair {left},{right}. Choose two of cameras {listed}.")
    return left, right


def rig_from_cameras(found: Mapping[int, Camera], cameras: Cameras | None = None) -> Rig:
    """Return the rig of two numbered cameras, in their poses' unit. Raise CalibrationError."""
    numbers = pick_pair(list(found), cameras)
    left, right = (found[number] for number in numbers)
    if left.size != right.size:
        raise CalibrationError(
            f"Its cameras have frames of {left.size} and {right.size}. Use two of one size."
        )
    for camera in (left, right):
        _check_intrinsics(camera)
    relative = right.pose @ np.linalg.inv(left.pose)
    rotation, translation = relative[:3, :3].copy(), relative[:3, 3].copy()
    _check_extrinsics(rotation, translation, numbers)
    if left.rectified_matrix is None or right.rectified_matrix is None:
        left, right = _stereo_rectify(left, right, rotation, translation)
    return _rig(left, right, float(np.linalg.norm(translation)))


def _check_intrinsics(camera: Camera) -> None:
    (fx, _, cx), (_, fy, cy), last_row = camera.model.matrix
    if not np.allclose(last_row, [0, 0, 1]):
        raise CalibrationError(
            "A camera matrix does not end in 0 0 1. If it is from MATLAB, transpose it."
        )
    if min(fx, fy, cx, cy) <= 0:
        raise CalibrationError(_FAILED.format("a focal length or a centre is not positive"))
    radius = _MIN_VALID_RADIUS_SHARE * math.hypot(cx / fx, cy / fy)
    angles = np.linspace(
        0, min(radius, 1.2) if camera.model.lens == "fisheye" else math.atan(radius)
    )
    rays = np.stack([np.tan(angles), 0 * angles, 1 + 0 * angles], 1)
    if not (np.diff(camera.model.project(rays)[:, 0]) > 0).all():
        raise CalibrationError(_FAILED.format("its distortion folds the picture over itself"))


def _check_extrinsics(rotation: Array, translation: Array, numbers: tuple[int, int]) -> None:
    x, y, z = np.abs(translation)
    if max(x, y, z) < 1e-9:
        raise CalibrationError(
            "Its baseline is 0, as when each camera was calibrated alone. Calibrate them as a pair."
        )
    degrees = math.degrees(np.linalg.norm(cv2.Rodrigues(rotation)[0]))
    if z > max(x, y):
        raise CalibrationError(_FAILED.format("it puts one camera in front of the other"))
    if degrees > _MAX_ROTATION_DEGREES:
        raise CalibrationError(_FAILED.format(f"its cameras are turned {degrees:.0f}° apart"))
    if y > x:
        raise CalibrationError(
            "Its cameras are one above the other. Turn both views a quarter turn, so that they "
            "are side by side, and calibrate again."
        )
    if translation[0] > 0:
        raise CalibrationError(
            "Its first camera is to the right of its second: left and right are swapped. Give "
            f"--cameras {numbers[1]},{numbers[0]}, and the view of the camera on the left first."
        )


def _stereo_rectify(
    left: Camera, right: Camera, rotation: Array, translation: Array
) -> tuple[Camera, Camera]:
    """Rectify at the mean raw focal length, which keeps the centre's detail and needs no size."""
    ideal = np.eye(3), np.zeros(5)
    rotations = cv2.stereoRectify(*ideal, *ideal, (2, 2), rotation, translation[:, None])[:2]
    matrices = np.array([left.model.matrix, right.model.matrix])
    focal_px = matrices[:, [0, 1], [0, 1]].mean()
    axis_shift = np.mean([each[:2, 2] / each[2, 2] for each in rotations], axis=0)
    x_px, y_px = matrices[:, :2, 2].mean(0) - focal_px * axis_shift
    matrix = camera_matrix(focal_px, focal_px, x_px, y_px)
    first, second = (
        replace(camera, model=camera.model.rotated(each), rectified_matrix=matrix)
        for camera, each in zip((left, right), rotations, strict=True)
    )
    return first, second


def _rig(left: Camera, right: Camera, baseline: float) -> Rig:
    matrix, other = left.rectified_matrix, right.rectified_matrix
    assert matrix is not None
    assert other is not None
    if not np.allclose(matrix[[0, 1, 1], [0, 1, 2]], other[[0, 1, 1], [0, 1, 2]], rtol=1e-3):
        raise CalibrationError(
            "Its two projection matrices differ in focal length or centre row, so they are not a "
            "rectified pair. Use the files of one stereo calibration."
        )
    unchanged = all(
        not any(each.model.distortion)
        and each.model.lens == "pinhole"
        and np.allclose(each.model.rotation_matrix, np.eye(3))
        and np.allclose(each.model.matrix, rectified)
        for each, rectified in ((left, matrix), (right, other))
    )
    return Rig(
        focal_px=float(matrix[0, 0]),
        focal_y_px=float(matrix[1, 1]),
        baseline_m=baseline,
        doffs_px=float(other[0, 2] - matrix[0, 2]),
        centre_px=(float(matrix[0, 2]), float(matrix[1, 2])),
        size=left.size,
        camera_models=None if unchanged else (left.model, right.model),
    )
