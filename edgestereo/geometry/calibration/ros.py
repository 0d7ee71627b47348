"""ROS's `camera_info`, as a YAML file, a message or `ost.txt`. Lengths are in metres."""

import re

from edgestereo.geometry.calibration.documents import Document, make_camera_model, parse_lens
from edgestereo.geometry.cameras import Camera, camera_from_projection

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
    return camera_from_projection(model, document.numbers(_PROJECTION, 12), document.size())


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
