"""ROS's `camera_info`, as a YAML file, a message or `ost.txt`. Lengths are in metres."""

import re
from dataclasses import replace

import numpy as np

from edgestereo.geometry.calibration.documents import (
    DISTORTION_COUNTS,
    Document,
    lens_named,
    make_camera_model,
)
from edgestereo.geometry.camera_model import as_numbers
from edgestereo.geometry.cameras import Camera, projected_camera

_PROJECTION, _DISTORTION = (
    ("projection_matrix", "projection", "p"),
    ("distortion_coefficients", "distortion", "d"),
)
_MATRIX = ("camera_matrix", "k")


def is_camera_info(document: Document) -> bool:
    return document.has(*_MATRIX) and document.has(*_PROJECTION)


def read_camera_info(document: Document) -> Camera:
    distorted = document.get(*_DISTORTION)
    optics = make_camera_model(
        document.numbers(_MATRIX, 9),
        document.numbers(_DISTORTION, *DISTORTION_COUNTS) if distorted else np.zeros(5),
        lens_named(document.get("distortion_model") or "plumb_bob"),
    )
    turn = document.numbers(("rectification_matrix", "rectification", "r"), 9)
    optics = replace(optics, rotation=as_numbers(turn))
    return projected_camera(optics, document.numbers(_PROJECTION, 12), document.size())


def is_ost(text: str) -> bool:
    return re.search(r"(?im)^[ \t]*\[image\]", text) is not None


def split_ost(text: str) -> list[Document]:
    """Each camera starts at [image]. A name has a line of its own, and its numbers follow."""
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
