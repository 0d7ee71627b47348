"""The JSON of a DepthAI (OAK) camera: cameras by socket, linked by poses in centimetres."""

from dataclasses import replace

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.calibration.documents import DISTORTION_COUNTS, Document, make_camera_model
from edgestereo.geometry.camera_model import as_numbers
from edgestereo.geometry.cameras import Camera, Cameras, pose_of, rig_from_cameras
from edgestereo.geometry.rig import Rig

_FISHEYE_TYPE = 1
# The 720p mode of the usual mono sensor cuts rows off, top and bottom.
_FULL, _CUT = Size(1280, 800), Size(1280, 720)


def is_depthai(document: Document) -> bool:
    return document.has("cameraData")


def read_depthai(document: Document, cameras: Cameras | None) -> Rig:
    try:
        entries = {int(socket): Document(each) for socket, each in document.get("cameraData")}
    except (TypeError, ValueError) as cause:
        raise CalibrationError(
            "Its cameraData is damaged. Read it off the camera again."
        ) from cause
    stereo = Document(document.get("stereoRectificationData"))
    left, right = (int(stereo.number(f"{side}CameraSocket")) for side in ("left", "right"))
    found = {socket: _camera(entry, _pose(entries, socket)) for socket, entry in entries.items()}
    rig = rig_from_cameras(found, cameras, (left, right))
    if rig.size != _FULL:
        return rig
    cut = {socket: _cut(camera) for socket, camera in found.items()}
    return replace(rig, other_modes=(rig_from_cameras(cut, cameras, (left, right)),))


def _pose(entries: dict[int, Document], socket: int) -> Array:
    """Each camera holds the way to the next, and all ways end at the same one."""
    to_last = np.eye(4)
    for _ in entries:
        link = Document(entries[socket].get("extrinsics"))
        if (socket := int(link.number("toCameraSocket"))) not in entries:
            return np.linalg.inv(to_last)
        shift_cm = np.array([Document(link.get("translation")).number(axis) for axis in "xyz"])
        to_last = pose_of(link.numbers("rotationMatrix", 9), shift_cm / 100) @ to_last
    raise CalibrationError("Its cameras are linked in a circle. Read it off the camera again.")


def _camera(entry: Document, pose: Array) -> Camera:
    optics = make_camera_model(
        entry.numbers("intrinsicMatrix", 9),
        entry.numbers("distortionCoeff", *DISTORTION_COUNTS),
        "fisheye" if entry.get("cameraType") == _FISHEYE_TYPE else "pinhole",
    )
    return Camera(optics, pose, entry.size())


def _cut(camera: Camera) -> Camera:
    matrix = camera.optics.matrix
    matrix[1, 2] -= (_FULL.height - _CUT.height) / 2
    return replace(camera, optics=replace(camera.optics, intrinsics=as_numbers(matrix)), size=_CUT)
