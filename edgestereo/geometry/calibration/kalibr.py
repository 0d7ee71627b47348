"""Kalibr's camera chains and EuRoC's sensor files, which share their keys. Both are in metres."""

import re

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array
from edgestereo.geometry.calibration.documents import Document, make_camera_model, parse_lens
from edgestereo.geometry.camera_model import camera_matrix
from edgestereo.geometry.cameras import Camera, Cameras, build_rig, check_pose
from edgestereo.geometry.rig import Rig


def is_kalibr(document: Document) -> bool:
    return Document(document.get("cam0")).has("intrinsics")


def is_euroc(document: Document) -> bool:
    return document.has("T_BS") and document.has("intrinsics")


def _pose(document: Document, key: str) -> Array:
    return check_pose(document.numbers(key, 16).reshape(4, 4))


def _camera(document: Document, pose: Array) -> Camera:
    parse_lens(document.get("camera_model") or "pinhole")  # refuses omnidirectional models
    model = make_camera_model(
        camera_matrix(*document.numbers("intrinsics", 4)),
        document.distortion("distortion_coeffs", "distortion_coefficients"),
        parse_lens(document.get("distortion_model")),
    )
    return Camera(model, pose, document.size())


def read_euroc(document: Document) -> Camera:
    return _camera(document, np.linalg.inv(_pose(document, "T_BS")))


def read_kalibr(document: Document, cameras: Cameras | None) -> Rig:
    numbers = sorted(int(key[3:]) for key in document.values if re.fullmatch(r"cam\d{1,3}", key))
    entries = {number: Document(document.get(f"cam{number}")) for number in numbers}
    chained = all(entries[number].has("T_cn_cnm1") for number in numbers[1:])
    found, pose = {}, np.eye(4)
    for number, entry in entries.items():
        if chained:
            pose = _pose(entry, "T_cn_cnm1") @ pose if number else pose
        elif entry.has("T_cam_imu"):
            pose = _pose(entry, "T_cam_imu")
        elif entry.has("T_imu_cam"):
            pose = np.linalg.inv(_pose(entry, "T_imu_cam"))
        else:
            raise CalibrationError(f"It gives no pose for cam{number}. Use Kalibr's full output.")
        found[number] = _camera(entry, pose)
    return build_rig(found, cameras)
