"""From calibrated cameras, as any format gives them, to a checked rig."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.camera_model import CameraModel, as_numbers
from edgestereo.geometry.rig import Rig

Cameras = str | Sequence[int | str]
_FAILED = (
    "The calibration failed: {}. Calibrate again, with the board tilted and all over the frame."
)
_MAX_TURN_DEGREES = 40
# A lens's polynomial must hold at least this far towards the corners.
_SOUND_RADIUS_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class Camera:
    optics: CameraModel
    pose: Array = field(default_factory=lambda: np.eye(4))  # from a shared frame to this camera's
    size: Size | None = None
    # Where the file chose the rectification: its camera matrix, and `optics.rotation`.
    rectified: Array | None = None


def pose_of(rotation: Array, translation: Array) -> Array:
    """From a matrix or a rotation vector."""
    pose = np.eye(4)
    pose[:3, :3] = rotation.reshape(3, 3) if rotation.size == 9 else cv2.Rodrigues(rotation)[0]
    pose[:3, 3] = translation.ravel()
    return checked_pose(pose)


def checked_pose(pose: Array) -> Array:
    rotation = pose[:3, :3]
    is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=5e-3)
    if not is_rotation or np.linalg.det(rotation) < 0 or not np.allclose(pose[3], [0, 0, 0, 1]):
        raise CalibrationError("One of its rotations is no rotation matrix. Copy the file again.")
    return pose


def projected_camera(optics: CameraModel, projection: Array, size: Size | None) -> Camera:
    """From a rectifying rotation and a projection matrix, which holds the baseline."""
    matrix = projection.reshape(3, 4)[:, :3]
    if min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise CalibrationError(_FAILED.format(f"its rectified focal length is {matrix[0, 0]:g} px"))
    shift = projection.reshape(3, 4)[:, 3] / [matrix[0, 0], matrix[1, 1], 1]
    return Camera(optics, pose_of(optics.turn.T, optics.turn.T @ shift), size, matrix)


def parse_cameras(cameras: Cameras) -> tuple[int, int]:
    text = cameras if isinstance(cameras, str) else ",".join(map(str, cameras))
    numbers = re.findall(r"\d{1,3}", text)
    if len(numbers) != 2:
        raise CalibrationError(f"{cameras!r} is not a pair of cameras. Give two numbers, like 2,3.")
    return int(numbers[0]), int(numbers[1])


def pick_pair(
    numbers: Sequence[int], cameras: Cameras | None, usual: tuple[int, int] | None = None
) -> tuple[int, int]:
    listed = ", ".join(map(str, numbers))
    if len(numbers) < 2:
        raise CalibrationError("It describes one camera, not two. Give the other one's file too.")
    if cameras is None and usual is None and len(numbers) > 2:
        raise CalibrationError(f"It describes cameras {listed}. Pick two, as in --cameras 0,1.")
    left, right = parse_cameras(cameras) if cameras is not None else usual or numbers[:2]
    if left == right or not {left, right} <= set(numbers):
        raise CalibrationError(f"It has no pair {left},{right}. Choose two of cameras {listed}.")
    return left, right


def rig_from_cameras(
    found: Mapping[int, Camera],
    cameras: Cameras | None = None,
    usual: tuple[int, int] | None = None,
) -> Rig:
    """Its baseline is in the unit of the poses."""
    numbers = pick_pair(list(found), cameras, usual)
    left, right = (found[number] for number in numbers)
    if left.size != right.size:
        raise CalibrationError(
            f"Its cameras have frames of {left.size} and {right.size}. Use two of one size."
        )
    for camera in (left, right):
        _check_lens(camera)
    relative = right.pose @ np.linalg.inv(left.pose)
    rotation, translation = relative[:3, :3].copy(), relative[:3, 3].copy()
    _check_placement(rotation, translation, numbers)
    if left.rectified is None or right.rectified is None:
        left, right = _rectified(left, right, rotation, translation)
    return _rig(left, right, float(np.linalg.norm(translation)))


def _check_lens(camera: Camera) -> None:
    (fx, _, cx), (_, fy, cy), last_row = camera.optics.matrix
    if not np.allclose(last_row, [0, 0, 1]):
        raise CalibrationError(
            "A camera matrix does not end in 0 0 1. If it is from MATLAB, transpose it."
        )
    if min(fx, fy, cx, cy) <= 0:
        raise CalibrationError(_FAILED.format("a focal length or a centre is not positive"))
    reach = _SOUND_RADIUS_SHARE * math.hypot(cx / fx, cy / fy)
    angles = np.linspace(
        0, min(reach, 1.2) if camera.optics.lens == "fisheye" else math.atan(reach)
    )
    rays = np.stack([np.tan(angles), 0 * angles, 1 + 0 * angles], 1)
    if not (np.diff(camera.optics.project(rays)[:, 0]) > 0).all():
        raise CalibrationError(_FAILED.format("its distortion folds the picture over itself"))


def _check_placement(rotation: Array, translation: Array, numbers: tuple[int, int]) -> None:
    x, y, z = np.abs(translation)
    if max(x, y, z) < 1e-9:
        raise CalibrationError(
            "Its baseline is 0, as when each camera was calibrated alone. Calibrate them as a pair."
        )
    turn_degrees = math.degrees(np.linalg.norm(cv2.Rodrigues(rotation)[0]))
    if z > max(x, y):
        raise CalibrationError(_FAILED.format("it puts one camera in front of the other"))
    if turn_degrees > _MAX_TURN_DEGREES:
        raise CalibrationError(_FAILED.format(f"its cameras are turned {turn_degrees:.0f}° apart"))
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


def _rectified(
    left: Camera, right: Camera, rotation: Array, translation: Array
) -> tuple[Camera, Camera]:
    """The raw focal length keeps the centre's detail, and needs no frame size."""
    plain = np.eye(3), np.zeros(5)
    turns = cv2.stereoRectify(*plain, *plain, (2, 2), rotation, translation[:, None])[:2]
    matrices = np.array([left.optics.matrix, right.optics.matrix])
    focal_px = matrices[:, [0, 1], [0, 1]].mean()
    moved = np.mean([turn[:2, 2] / turn[2, 2] for turn in turns], axis=0)
    x_px, y_px = matrices[:, :2, 2].mean(0) - focal_px * moved
    matrix = np.array([[focal_px, 0, x_px], [0, focal_px, y_px], [0, 0, 1]])
    first, second = (
        replace(camera, optics=replace(camera.optics, rotation=as_numbers(turn)), rectified=matrix)
        for camera, turn in zip((left, right), turns, strict=True)
    )
    return first, second


def _rig(left: Camera, right: Camera, baseline: float) -> Rig:
    matrix, other = left.rectified, right.rectified
    assert matrix is not None
    assert other is not None
    if not np.allclose(matrix[[0, 1, 1], [0, 1, 2]], other[[0, 1, 1], [0, 1, 2]], rtol=1e-3):
        raise CalibrationError(
            "Its two projection matrices differ in focal length or centre row, which is no "
            "rectified pair. Use the files of one stereo calibration."
        )
    unchanged = all(
        not any(each.optics.distortion)
        and each.optics.lens == "pinhole"
        and np.allclose(each.optics.turn, np.eye(3))
        and np.allclose(each.optics.matrix, rectified)
        for each, rectified in ((left, matrix), (right, other))
    )
    return Rig(
        focal_px=float(matrix[0, 0]),
        focal_y_px=float(matrix[1, 1]),
        baseline_m=baseline,
        doffs_px=float(other[0, 2] - matrix[0, 2]),
        centre_px=(float(matrix[0, 2]), float(matrix[1, 2])),
        size=left.size,
        optics=None if unchanged else (left.optics, right.optics),
    )
