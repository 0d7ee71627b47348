"""From what a user names to a source of pairs."""

import os
import re
from pathlib import Path
from typing import Any, get_args

from edgestereo.errors import InputError
from edgestereo.formats.arrays import parse_size
from edgestereo.runtime.live.cameras import CameraSource
from edgestereo.runtime.live.devices import is_device, shown_name
from edgestereo.runtime.live.files import FileSource
from edgestereo.runtime.live.pairs import Layout, Source, SourceOptions
from edgestereo.runtime.live.ros_source import RosSource
from edgestereo.runtime.preprocess import positive

SourceName = str | int | os.PathLike[str]


def source_options(**given: Any) -> SourceOptions:
    if given["layout"] not in get_args(Layout):
        raise InputError(f"{given['layout']!r} is no layout. Give side-by-side or top-bottom.")
    if code := given["pixel_format"]:
        code = given["pixel_format"] = code.upper().replace("MJPEG", "MJPG")
        if not re.fullmatch(r"[A-Z\d]{3,4}", code):
            raise InputError(f"{code!r} is no pixel format. Give a code such as MJPG or YUYV.")
    given["capture_size"] = given["capture_size"] and parse_size(given["capture_size"])
    given["fps"] = positive(given["fps"], "frame rate")
    given["max_skew_ms"] = positive(given["max_skew_ms"], "largest skew")
    return SourceOptions(**given)


def _kind(source: SourceName) -> str:
    name = str(source)
    if name.startswith("ros:"):
        return "ROS topic"
    # Path's own tests raise on a URL that is too long for a file name.
    if os.path.isdir(name) and not isinstance(source, int):  # noqa: PTH112
        return "folder"
    if os.path.isfile(name) and not isinstance(source, int):  # noqa: PTH113
        return "file"
    if is_device(name):
        return "camera"
    raise InputError(
        f"Cannot find {shown_name(name)}. Give a video, a pair folder, a camera (0, /dev/video0, "
        "csi:0), an rtsp:// or http:// URL, or ros:/TOPIC."
    )


def open_source(
    left: SourceName, right: SourceName | None, options: SourceOptions, *, needs_rig: bool = False
) -> Source:
    """With `needs_rig`, ROS topics wait for their `camera_info`."""
    given = [left] if right is None else [left, right]
    names, kinds = list(map(str, given)), list(map(_kind, given))
    if kinds[0] != kinds[-1]:
        raise InputError(f"One source is a {kinds[0]} and the other a {kinds[1]}. Give two alike.")
    if len(set(names)) < len(names):
        raise InputError("Both sources are the same. For two views in one frame, give it once.")
    if kinds[0] == "ROS topic":
        return RosSource([name.removeprefix("ros:") for name in names], options, needs_rig)
    if kinds[0] == "camera":
        return CameraSource(names, options)
    return FileSource(list(map(Path, names)), options)
