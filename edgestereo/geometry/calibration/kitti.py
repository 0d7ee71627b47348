"""KITTI's calibration files, which hold a rectified projection matrix a camera, in metres."""

import logging
import re

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.calibration.entries import Entries, frame_size
from edgestereo.geometry.cameras import Cameras, pick_pair
from edgestereo.geometry.rig import Rig

log = logging.getLogger(__name__)

_NAMED_PAIRS = {"grey": (0, 1), "gray": (0, 1), "colour": (2, 3), "color": (2, 3)}
_CAMERAS = range(4)
_RAW_KEY, _ODOMETRY_KEY = "p_rect_0{}", "p{}"
_LABELLED_ROW = re.compile(r"(?im)^[ \t]*p(_rect_0)?\d[ \t]*[:=][ \t]*[-+.\d]")
# An XML file's numbers can look the same, but it starts with a tag.
_BARE_ROW = re.compile(r"(?m)\A[^<\[]*?^[ \t]*([-+.\d][-+.\deE]*[ \t,]+){11}[-+.\d]")


def _projections(entries: Entries, key: str) -> dict[int, Array]:
    present = [camera for camera in _CAMERAS if key.format(camera) in entries]
    return {camera: entries.numbers(key.format(camera), 12) for camera in present}


def is_kitti(text: str) -> bool:
    return _LABELLED_ROW.search(text) is not None or _BARE_ROW.search(text) is not None


def read_kitti(entries: Entries, cameras: Cameras | None) -> Rig:
    raw = _projections(entries, _RAW_KEY)
    found = raw or _projections(entries, _ODOMETRY_KEY)
    found = found or dict(enumerate(entries.unlabelled_rows(12)[: len(_CAMERAS)]))
    if isinstance(cameras, str):
        cameras = _NAMED_PAIRS.get(cameras.strip().lower(), cameras)
    if cameras is None and len(found) > 2:
        choices = "--cameras 0,1 for the grey pair or --cameras 2,3 for the colour pair"
        # The odometry benchmark is defined on the grey pair; the raw recordings favour none.
        if raw:
            raise CalibrationError(f"It describes {len(found)} cameras. Give {choices}.")
        cameras = list(found)[:2]
        log.warning("Taking KITTI's cameras %d and %d. To choose, give %s.", *cameras, choices)
    left, right = pick_pair(list(found), cameras)
    size_key = f"s_rect_0{left}"
    size = frame_size(*entries.numbers(size_key, 2)) if size_key in entries else None
    return rig_from_projections(found[left].reshape(3, 4), found[right].reshape(3, 4), size)


def rig_from_projections(left: Array, right: Array, size: Size | None) -> Rig:
    focal_px = float(left[0, 0])
    if focal_px <= 0 or abs(right[0, 0] / focal_px - 1) > 1e-3:
        raise CalibrationError(
            f"Its focal lengths are {focal_px:g} and {right[0, 0]:g} px, which is no rectified "
            "pair. Use the projection matrices from after rectification."
        )
    baseline_m = float(left[0, 3] - right[0, 3]) / focal_px
    if baseline_m < 0:
        raise CalibrationError(
            "Its first camera is to the right of its second: left and right are swapped. "
            "Give the left camera first."
        )
    return Rig(
        focal_px=focal_px,
        focal_y_px=float(left[1, 1]),
        baseline_m=baseline_m,
        doffs_px=float(right[0, 2] - left[0, 2]),
        centre_px=(float(left[0, 2]), float(left[1, 2])),
        size=size,
    )
