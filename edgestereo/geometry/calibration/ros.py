"""ROS's `camera_info`, as a YAML file, a message or `ost.txt`."""

import re
from dataclasses import replace

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Size
from edgestereo.geometry.calibration.documents import Document, make_camera_model, parse_lens
from edgestereo.geometry.cameras import Camera, camera_from_projection
from edgestereo.geometry.region import Region

_MATRIX = ("camera_matrix", "k")
_PROJECTION = ("projection_matrix", "projection", "p")


def is_camera_info(document: Document) -> bool:
    return document.has(*_MATRIX) and document.has(*_PROJECTION)


def read_camera_info(document: Document) -> Camera:
    """Read one camera from a file's keys or a message's fields. Raise CalibrationError."""
    model = make_camera_model(
        document.numbers(_MATRIX, 9),
        document.distortion("distortion_coefficients", "distortion", "d"),
        parse_lens(document.get("distortion_model") or "plumb_bob"),
    ).rotated(document.numbers(("rectification_matrix", "rectification", "r"), 9))
    camera = camera_from_projection(model, document.numbers(_PROJECTION, 12), document.size())
    return replace(camera, current_mode=_current_mode(document, camera))


def _current_mode(document: Document, camera: Camera) -> Camera | None:
    """Apply `roi` and `binning` as REP 104 defines them. Return None if they change nothing.

    The ROI is in unbinned pixels of the calibrated frame. Zeros mean all of it, and no binning.
    """
    roi = Document(document.get("roi"))
    stated = [roi.number(key, default=0) for key in ("width", "height", "x_offset", "y_offset")]
    stated += [document.number(key, default=0) or 1 for key in ("binning_x", "binning_y")]
    if stated == [0, 0, 0, 0, 1, 1]:
        return None
    if camera.size is None or any(each < 0 or each % 1 for each in stated):
        raise CalibrationError(
            "Its roi and binning must be whole numbers from 0 up, beside the calibrated width and "
            "height. Correct them, or copy the file again."
        )
    width, height, x, y, binning_x, binning_y = map(int, stated)
    width, height = width or camera.size.width - x, height or camera.size.height - y
    size = Size(width // binning_x, height // binning_y)
    # Some drivers state the mode in which the camera was calibrated, relative to its sensor.
    if size == camera.size:
        return None
    region = Region(size.width * binning_x, size.height * binning_y, x, y)
    if min(size) < 1 or not region.is_inside(camera.size):
        raise CalibrationError(
            f"Its roi, {width}x{height}+{x}+{y} binned {binning_x}x{binning_y}, is not a part of "
            f"its {camera.size} frame. Correct it, or calibrate this camera mode."
        )
    do_rectify = str(roi.get("do_rectify")).lower() in ("true", "1")
    return replace(camera.cropped(region, size), centre_on_roi=do_rectify)


def is_ost(text: str) -> bool:
    return re.search(r"(?im)^[ \t]*\[image\]", text) is not None


def split_ost(text: str) -> list[Document]:
    """Return a document for each [image] section, where a key's numbers follow its line."""
    cameras: list[dict[str, str]] = []
    name = ""
    for line in (each.partition("#")[0].strip() for each in text.splitlines()):
        if line.lower() == "[image]":
            cameras.append({})
        elif re.match(r"[-+.\d]", line) and cameras:
            cameras[-1][name] = f"{cameras[-1].get(name, '')} {line}"
        elif line:
            name = line
    return [Document(each) for each in cameras]
