"""The JSON of a DepthAI (OAK) camera: cameras by socket, linked by poses in centimetres."""

from dataclasses import replace

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.calibration.documents import DISTORTION_COUNTS, Document, make_camera_model
from edgestereo.geometry.cameras import Camera, Cameras, build_rig, make_pose, pick_pair
from edgestereo.geometry.region import Region
from edgestereo.geometry.rig import Rig

_FISHEYE_TYPE = 1
_MAX_CHAIN_LENGTH = 32
# The mono sensors' smaller modes, by the calibrated size: OV9282 at 800p and OV7251 at 480p.
_CROPPED_MODES = {Size(1280, 800): Size(1280, 720), Size(640, 480): Size(640, 400)}
_BINNED_MODES = {Size(1280, 800): Size(640, 400)}


def is_depthai(document: Document) -> bool:
    return document.has("cameraData")


def read_depthai(document: Document, cameras: Cameras | None) -> Rig:
    try:
        entries = {int(socket): Document(each) for socket, each in document.get("cameraData")}
    except (TypeError, ValueError, OverflowError) as cause:
        raise CalibrationError(
            "Its cameraData is damaged. Read it off the camera again."
        ) from cause
    stereo = Document(document.get("stereoRectificationData"))
    left, right = (int(stereo.number(f"{side}CameraSocket")) for side in ("left", "right"))
    pair = pick_pair(list(entries), cameras or (left, right))
    found = {socket: _camera(entries[socket], _pose(entries, socket)) for socket in pair}
    rig = build_rig(found)
    modes = []
    if rig.size and (size := _CROPPED_MODES.get(rig.size)):
        region = Region.centred(size, rig.size)
        modes.append(build_rig({key: each.cropped(region, size) for key, each in found.items()}))
    if rig.size and (size := _BINNED_MODES.get(rig.size)):
        modes.append(rig.resized(size))
    return replace(rig, other_modes=tuple(modes))


def _pose(entries: dict[int, Document], socket: int) -> Array:
    """Return a camera's pose relative to the last one in the chain of extrinsics."""
    to_last = np.eye(4)
    for _ in range(_MAX_CHAIN_LENGTH):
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
