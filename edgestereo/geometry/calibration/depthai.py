"""The JSON of a DepthAI (OAK) camera: cameras by socket, linked by poses in centimetres."""

from dataclasses import replace

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.calibration.documents import DISTORTION_COUNTS, Document, make_camera_model
from edgestereo.geometry.camera_model import as_tuple
from edgestereo.geometry.cameras import Camera, Cameras, make_pose, rig_from_cameras
from edgestereo.geometry.rig import Rig

_FISHEYE_TYPE = 1
# The usual mono sensor's 720p mode crops rows from the top and bottom of 800p.
_800P, _720P = Size(1280, 800), Size(1280, 720)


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
    rig = rig_from_cameras(found, cameras := cameras or (left, right))
    if rig.size != _800P:
        return rig
    cropped = {socket: _cropped_to_720p(camera) for socket, camera in found.items()}
    return replace(rig, other_modes=(rig_from_cameras(cropped, cameras),))


def _pose(entries: dict[int, Document], socket: int) -> Array:
    """Return a camera's pose relative to the last one in the chain of extrinsics."""
    to_last = np.eye(4)
    for _ in entries:
        link = Document(entries[socket].get("extrinsics"))
        if (socket := int(link.number("toCameraSocket"))) not in entries:
            return np.linalg.inv(to_last)
        offset_cm = np.array([Document(link.get("translation")).number(axis) for axis in "xyz"])
        to_last = make_pose(link.numbers("rotationMatrix", 9), offset_cm / 100) @ to_last
    raise CalibrationError("Its cameras are linked in a circle. Read it off the camera again.")


def _camera(entry: Document, pose: Array) -> Camera:
    model = make_camera_model(
        entry.numbers("intrinsicMatrix", 9),
        entry.numbers("distortionCoeff", *DISTORTION_COUNTS),
        "fisheye" if entry.get("cameraType") == _FISHEYE_TYPE else "pinhole",
    )
    return Camera(model, pose, entry.size())


def _cropped_to_720p(camera: Camera) -> Camera:
    matrix = camera.model.matrix
    matrix[1, 2] -= (_800P.height - _720P.height) / 2
    return replace(camera, model=replace(camera.model, intrinsics=as_tuple(matrix)), size=_720P)
