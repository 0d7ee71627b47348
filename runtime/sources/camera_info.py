"""The rig that two `camera_info` messages describe, whether they come from ROS or from a bag."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from edgestereo.errors import CalibrationError
from edgestereo.geometry.calibration.documents import Document
from edgestereo.geometry.calibration.ros import read_camera_info
from edgestereo.geometry.cameras import rig_from_cameras
from edgestereo.geometry.rig import Rig

CameraInfo = dict[str, Any]
_ROI_KEYS = "x_offset", "y_offset", "width", "height", "do_rectify"
_RECTIFIED = re.compile(r"(?<![a-z])rect(ified)?(?![a-z])")
_RAW = re.compile(r"(?<![a-z])(raw|unrectified)(?![a-z])|/image_(color|mono)$")
# kitti2bag stores rectified images as `image_raw`, beside the raw cameras' distortion.
_KITTI2BAG = re.compile(r"/kitti/camera_(gray|color)_(left|right)/")


def camera_info_fields(message: Any) -> CameraInfo:
    """Return the calibration in a CameraInfo message of ROS 1 or 2, as values that compare."""
    spelling = str.lower if hasattr(message, "k") else str.upper
    info: CameraInfo = {key: list(map(float, getattr(message, spelling(key)))) for key in "kdrp"}
    info |= {
        key: getattr(message, key)
        for key in ("width", "height", "distortion_model", "binning_x", "binning_y")
    }
    info["roi"] = {key: getattr(message.roi, key) for key in _ROI_KEYS}
    # Publishers of rectified views often fill in only the projection.
    if not any(info["d"]):
        info["k"] = info["k"] if any(info["k"]) else [info["p"][i] for i in range(12) if i % 4 < 3]
        info["r"] = info["r"] if any(info["r"]) else [1, 0, 0, 0, 1, 0, 0, 0, 1]
    return info


def rig_from_camera_info(infos: Sequence[CameraInfo], topics: Sequence[str], *, swap: bool) -> Rig:
    """Return the rig of two image topics. With `swap`, the second is the left camera.

    Raises:
        CalibrationError: The messages do not describe a calibrated stereo pair.
    """
    try:
        if not all(any(each["p"]) for each in infos):
            raise CalibrationError(
                "A projection matrix is all zeros, so it states no baseline. Calibrate the "
                "cameras as a pair."
            )
        infos = list(map(_with_realsense_sign, infos, topics))
        cameras = dict(enumerate(read_camera_info(Document(each)) for each in infos))
        return rig_in_view_order(lambda order: rig_from_cameras(cameras, order), (0, 1), swap=swap)
    except CalibrationError as cause:
        raise CalibrationError(
            f"Cannot use the camera_info of {' and '.join(topics)}. {cause} To use a "
            "calibration file instead, give --calib."
        ) from cause


def _with_realsense_sign(info: CameraInfo, topic: str) -> CameraInfo:
    """`infra2` is always the right camera, but some releases of its driver make Tx positive."""
    p = info["p"]
    return info | {"p": [*p[:3], -abs(p[3]), *p[4:]]} if "/infra2/" in topic else info


def rig_in_view_order(
    build: Callable[[Sequence[int]], Rig], cameras: Sequence[int], *, swap: bool
) -> Rig:
    """Build a source's own rig. If only the other order of cameras works, name --swap."""
    order = cameras[::-1] if swap else cameras
    try:
        return build(order)
    except CalibrationError as cause:
        error = cause
    with suppress(CalibrationError):
        build(order[::-1])
        remedy = (
            "Leave --swap out."
            if swap
            else "Give --swap. If the views are in order, the baseline has the wrong sign (in ROS, "
            "the right camera's P[3] must be negative)."
        )
        error = CalibrationError(f"The calibration has left and right the other way. {remedy}")
    raise error


def rectified_by_name(topic: str) -> bool | None:
    """Return whether a topic's name says that it is rectified or raw, or None if it does not."""
    topic = topic.lower().removesuffix("/compressed")
    last = topic.rpartition("/")[2]
    if _RECTIFIED.search(last) or _KITTI2BAG.match(topic):
        return True
    rectified, raw = bool(_RECTIFIED.search(topic)), bool(_RAW.search(topic))
    return None if rectified == raw else rectified


def topics_are_rectified(topics: Sequence[str], rig: Rig) -> bool:
    """Tell from ROS's own names, or from a rig that needs no rectifying. Otherwise, ask."""
    stated = set(map(rectified_by_name, topics))
    if stated == {False}:
        return False
    if stated == {True} or not rig.is_raw:
        return True
    raise CalibrationError(
        f"The name of {' and '.join(topics)} does not say whether the images are rectified, as "
        "image_raw and image_rect do. Give --rectified or --raw."
    )
