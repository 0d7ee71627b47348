"""A ZED's `SN<serial>.conf`: a section for each camera and mode, in millimetres."""

import configparser
import re
from dataclasses import replace

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Size
from edgestereo.geometry.calibration.documents import Document, make_camera_model
from edgestereo.geometry.camera_model import camera_matrix
from edgestereo.geometry.cameras import Camera, Cameras, build_rig, make_pose
from edgestereo.geometry.rig import Rig

_MODES = {
    "HD": Size(1280, 720),
    "FHD": Size(1920, 1080),
    "2K": Size(2208, 1242),
    "VGA": Size(672, 376),
    "FHD1200": Size(1920, 1200),
    "SVGA": Size(960, 600),
}
_FISHEYE_TERMS = ("k1", "k2", "k3", "k4")
_PINHOLE_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")


def is_zed(text: str) -> bool:
    return re.search(r"(?im)^[ \t]*\[LEFT_CAM_", text) is not None


def read_zed(text: str, cameras: Cameras | None) -> Rig:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#;")
    try:
        parser.read_string("\n".join(" ".join(line.split()) for line in text.splitlines()))
    except configparser.Error as cause:
        reason = " ".join(cause.message.split())[:200]
        raise CalibrationError(f"It is damaged ({reason}). Download it again.") from cause
    sections = {name.upper(): Document(parser[name]) for name in parser.sections()}
    try:
        rigs = [
            build_rig(_cameras(sections, mode), cameras)
            for mode in _MODES
            if f"LEFT_CAM_{mode}" in sections
        ]
    except KeyError as missing:
        raise CalibrationError(f"It has no section {missing}. Download it again.") from missing
    if not rigs:
        raise CalibrationError(f"It has none of the modes {', '.join(_MODES)}. Download it again.")
    return replace(rigs[0], other_modes=tuple(rigs[1:]))


def _cameras(sections: dict[str, Document], mode: str) -> dict[int, Camera]:
    stereo = sections["STEREO"]
    # The signs follow Stereolabs' calibration tool, which writes these from OpenCV's R and T.
    translation_mm = [-stereo.number("Baseline")]
    translation_mm += [stereo.number(f"{key}_{mode}", key, default=0) for key in ("TY", "TZ")]
    rotation = [stereo.number(f"{axis}_{mode}", axis) for axis in ("RX", "CV", "RZ")]
    poses = np.eye(4), make_pose(np.array(rotation), np.array(translation_mm) / 1000)
    cameras = {}
    for number, side in enumerate(("LEFT", "RIGHT")):
        section = sections[f"{side}_CAM_{mode}"]
        # Newer files hold one distortion for all modes, in place of each mode's own.
        lens = section if section.has("k1") else sections[f"{side}_DISTO"]
        is_fisheye = lens.has("k4") and not lens.has("p1")
        names = _FISHEYE_TERMS if is_fisheye else _PINHOLE_TERMS
        model = make_camera_model(
            camera_matrix(*map(section.number, ("fx", "fy", "cx", "cy"))),
            np.array([lens.number(name, default=0) for name in names]),
            "fisheye" if is_fisheye else "pinhole",
        )
        cameras[number] = Camera(model, poses[number], _MODES[mode])
    return cameras
