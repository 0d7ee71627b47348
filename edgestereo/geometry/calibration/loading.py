"""Recognising a calibration by its content."""

import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from edgestereo.errors import CalibrationError
from edgestereo.formats.files import decode_text, read_file
from edgestereo.formats.pairs import list_folder
from edgestereo.geometry.calibration import depthai, kalibr, opencv, ros, zed
from edgestereo.geometry.calibration.documents import parse_npz, parse_text
from edgestereo.geometry.calibration.entries import Entries
from edgestereo.geometry.calibration.kitti import is_kitti, read_kitti
from edgestereo.geometry.calibration.middlebury import is_middlebury, read_middlebury
from edgestereo.geometry.camera_model import Lens
from edgestereo.geometry.cameras import Cameras, rig_from_cameras
from edgestereo.geometry.rig import Rig, warn_of_units

log = logging.getLogger(__name__)

MAX_CALIBRATION_MB = 10
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_OWN_UNITS = {"Middlebury": "mm", "ZED": "mm", "DepthAI": "cm"}
_IN_A_FOLDER = re.compile(r"(?i).*\.(ya?ml|xml|json|npz|conf|ini)|(.*calib.*|ost)\.txt")
_EUROC_FOLDER = re.compile(r"mav0|cam\d")


class _Part(NamedTuple):
    format: str
    content: Any
    path: Path


def load_rig(
    *sources: str | os.PathLike[str],
    units: str | None = None,
    cameras: Cameras | None = None,
    lens: Lens | None = None,
) -> Rig:
    """Read a calibration from its files, left first, or from the folder that holds them.

    `units` is for formats that state none: `m`, `cm`, `mm`, or a length such as `25mm` for a
    calibration in chessboard squares. `cameras` picks a pair out of several, left first: `(2, 3)`
    or `"2,3"`. `lens` settles whether four coefficients are a `pinhole`'s or a `fisheye`'s.
    """
    if units is not None:
        _metres_in(units)
    if lens not in (None, *get_args(Lens)):
        raise CalibrationError(f"{lens!r} is not a kind of lens. Give pinhole or fisheye.")
    if not sources or not all(isinstance(each, str | os.PathLike) for each in sources):
        raise CalibrationError("Give a calibration's files, each as an argument, or their folder.")
    by_format: dict[str, list[_Part]] = {}
    for part in (part for source in sources for part in _parts_of(Path(source))):
        by_format.setdefault(part.format, []).append(part)
    rigs = []
    for parts in by_format.values():
        with _naming(*(part.path for part in parts)):
            rigs.append(_read(parts, units, cameras, lens))
    # ROS's calibrator saves the same numbers in two formats.
    if not all(_alike(rigs[0], other) for other in rigs):
        names = ", ".join(str(parts[0].path) for parts in by_format.values())
        raise CalibrationError(f"{names} are different calibrations. Name the files of one.")
    return warn_of_units(rigs[0])


def _alike(rig: Rig, other: Rig) -> bool:
    pairs = (rig.focal_px, other.focal_px), (rig.baseline_m, other.baseline_m)
    return all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs)


@contextmanager
def _naming(*paths: Path) -> Iterator[None]:
    try:
        yield
    except CalibrationError as cause:
        named = " and ".join(dict.fromkeys(map(str, paths)))
        raise CalibrationError(f"Cannot use the calibration {named}. {cause}") from cause


def _metres_in(units: object) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)?\s*(m|cm|mm)\s*", str(units).lower())
    if not match or float(match[1] or 1) == 0:
        raise CalibrationError(f"{units!r} is not a unit. Give m, cm, mm, or a length like 25mm.")
    return float(match[1] or 1) * _METRES[match[2]]


def _parts_of(source: Path) -> list[_Part]:
    if not source.is_dir():
        if parts := _recognise(source):
            return parts
        raise CalibrationError(
            f"{source} is in none of the formats of OpenCV, ROS, Kalibr, EuRoC, KITTI, Middlebury, "
            "ZED and DepthAI. For rectified views, give --focal-px and --baseline-m instead."
        )
    parts, faults = [], []
    for path in _candidates(source):
        try:
            parts += _recognise(path)
        except CalibrationError as fault:
            faults.append(fault)
    if not parts:
        raise next(iter(faults), None) or CalibrationError(
            f"{source} holds no calibration. Name the file itself."
        )
    for each in faults:
        log.warning("Passing over a file. %s", each)
    return parts


def _candidates(folder: Path, depth: int = 2) -> Iterator[Path]:
    for path in sorted(list_folder(folder), key=lambda each: "right" in each.name.lower()):
        if path.is_dir() and depth and _EUROC_FOLDER.fullmatch(path.name):
            yield from _candidates(path, depth - 1)
        elif path.is_file() and _IN_A_FOLDER.fullmatch(path.name):
            yield path


def _recognise(path: Path) -> list[_Part]:
    content = read_file(path, MAX_CALIBRATION_MB, CalibrationError)
    is_npz = content.startswith(b"PK\x03\x04")
    text = "" if is_npz else decode_text(content, path, CalibrationError).replace("\xa0", " ")
    if zed.is_zed(text):
        return [_Part("ZED", text, path)]
    if ros.is_ost(text):
        return [_Part("ost.txt", each, path) for each in ros.split_ost(text)]
    for name, test in {"Middlebury": is_middlebury, "KITTI": is_kitti}.items():
        if test(text):
            return [_Part(name, Entries(text), path)]
    with _naming(path):
        document = parse_npz(content) if is_npz else parse_text(text)
    tests = {
        "DepthAI": depthai.is_depthai,
        "Kalibr": kalibr.is_kalibr,
        "EuRoC": kalibr.is_euroc,
        "ROS": ros.is_camera_info,
        "OpenCV": opencv.is_opencv,
    }
    return [_Part(name, document, path) for name, test in tests.items() if test(document)][:1]


def _read(parts: list[_Part], units: str | None, cameras: Cameras | None, lens: Lens | None) -> Rig:
    name, contents = parts[0].format, [part.content for part in parts]
    if name == "OpenCV":
        document = opencv.merge(contents)
        rig = rig_from_cameras(opencv.read_opencv(document, lens), cameras)
        return _in_metres(rig, units, document.get("units", "unit"))
    if units is not None and _metres_in(units) != _METRES[own := _OWN_UNITS.get(name, "m")]:
        raise CalibrationError(f"This format is always in {own}. Leave the units out.")
    if name in ("ROS", "ost.txt", "EuRoC"):
        read = kalibr.read_euroc if name == "EuRoC" else ros.read_camera_info
        found = {}
        for number, part in enumerate(parts):
            try:
                found[number] = read(part.content)
            except CalibrationError as cause:
                raise CalibrationError(f"In {part.path.name}: {cause}") from cause
        return rig_from_cameras(found, cameras)
    if len(contents) > 1:
        raise CalibrationError(f"Each is a whole {name} calibration. Name one.")
    match name:
        case "Middlebury":
            return read_middlebury(contents[0])
        case "KITTI":
            return read_kitti(contents[0], cameras)
        case "ZED":
            return zed.read_zed(contents[0], cameras)
        case "DepthAI":
            return depthai.read_depthai(contents[0], cameras)
    return rig_from_cameras(kalibr.read_kalibr(contents[0]), cameras)


def _in_metres(rig: Rig, given: str | None, stated: object) -> Rig:
    if given is None and stated is None:
        raise CalibrationError(
            f"Its baseline is {rig.baseline_m:.5g}, and this format states no unit. Give --units "
            "m, cm or mm; or, if it counts chessboard squares, their size, as in --units 25mm."
        )
    unit_m = _metres_in(given or stated)
    if stated is not None and unit_m != _metres_in(stated):
        raise CalibrationError(f"It states its unit, {stated}. Leave the units out.")
    return replace(rig, baseline_m=rig.baseline_m * unit_m)
