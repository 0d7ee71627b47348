"""Loading a rig from calibration files, whose format is recognised by their content."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from edgestereo.errors import CalibrationError
from edgestereo.formats.files import decode_text, read_file
from edgestereo.formats.pairs import list_folder
from edgestereo.geometry.calibration import depthai, kalibr, kitti, middlebury, opencv, ros, zed
from edgestereo.geometry.calibration.documents import parse_npz, parse_text
from edgestereo.geometry.camera_model import Lens
from edgestereo.geometry.cameras import Cameras, rig_from_cameras
from edgestereo.geometry.rig import Rig, warn_of_units

log = logging.getLogger(__name__)

MAX_CALIBRATION_MB = 10
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_FORMAT_UNITS = {"Middlebury": "mm", "ZED": "mm", "DepthAI": "cm"}
_CALIBRATION_NAME = re.compile(r"(?i).*\.(ya?ml|xml|json|npz|conf|ini)|(.*calib.*|ost)\.txt")
_EUROC_FOLDER = re.compile(r"mav0|cam\d")

# A format needs a test and a reader. The tests are tried in order, on a file's text and then on
# its parsed document. A reader returns one camera or a whole rig.
_TEXT_TESTS = {"ZED": zed.is_zed, "Middlebury": middlebury.is_middlebury, "KITTI": kitti.is_kitti}
_DOCUMENT_TESTS = {
    "DepthAI": depthai.is_depthai,
    "Kalibr": kalibr.is_kalibr,
    "EuRoC": kalibr.is_euroc,
    "ROS": ros.is_camera_info,
    "OpenCV": opencv.is_opencv,
}
_CAMERA_READERS = {
    "ROS": ros.read_camera_info,
    "ost.txt": ros.read_camera_info,
    "EuRoC": kalibr.read_euroc,
}
_RIG_READERS: dict[str, Callable[[Any, Cameras | None], Rig]] = {
    "ZED": zed.read_zed,
    "Middlebury": middlebury.read_middlebury,
    "KITTI": kitti.read_kitti,
    "DepthAI": depthai.read_depthai,
    "Kalibr": kalibr.read_kalibr,
}


class _ParsedFile(NamedTuple):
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

    Args:
        units: For formats that state none: `m`, `cm`, `mm`, or a chessboard square's size (`25mm`).
        cameras: The left and right camera out of several, as `(2, 3)` or `"2,3"`.
        lens: `pinhole` or `fisheye`, where four distortion coefficients could be either.

    Raises:
        CalibrationError: A file is unreadable, ambiguous, or holds a failed calibration.
    """
    if units is not None:
        _parse_unit(units)
    if lens not in (None, *get_args(Lens)):
        raise CalibrationError(f"{lens!r} is not a kind of lens. Give pinhole or fisheye.")
    if not sources or not all(isinstance(each, str | os.PathLike) for each in sources):
        raise CalibrationError("Give a calibration's files, each as an argument, or their folder.")
    by_format: dict[str, list[_ParsedFile]] = {}
    for file in (file for source in sources for file in _parse_source(Path(source))):
        by_format.setdefault(file.format, []).append(file)
    rigs = []
    for files in by_format.values():
        with _naming_files(*(file.path for file in files)):
            rigs.append(_read_rig(files, units, cameras, lens))
    # ROS's calibrator saves the same numbers in two formats.
    if not all(_agree(rigs[0], other) for other in rigs):
        names = ", ".join(str(files[0].path) for files in by_format.values())
        raise CalibrationError(f"{names} are different calibrations. Name the files of one.")
    return warn_of_units(rigs[0])


def _agree(rig: Rig, other: Rig) -> bool:
    pairs = (rig.focal_px, other.focal_px), (rig.baseline_m, other.baseline_m)
    return all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs)


@contextmanager
def _naming_files(*paths: Path) -> Iterator[None]:
    try:
        yield
    except CalibrationError as cause:
        named = " and ".join(dict.fromkeys(map(str, paths)))
        raise CalibrationError(f"Cannot use the calibration {named}. {cause}") from cause


def _parse_unit(units: object) -> float:
    """Return the unit's length in metres."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)?\s*(m|cm|mm)\s*", str(units).lower())
    if not match or float(match[1] or 1) == 0:
        raise CalibrationError(f"{units!r} is not a unit. Give m, cm, mm, or a length like 25mm.")
    return float(match[1] or 1) * _METRES[match[2]]


def _parse_source(source: Path) -> list[_ParsedFile]:
    if not source.is_dir():
        if files := _parse_file(source):
            return files
        raise CalibrationError(
            f"{source} is in none of the formats of OpenCV, ROS, Kalibr, EuRoC, KITTI, Middlebury, "
            "ZED and DepthAI. For rectified views, give --focal-px and --baseline-m instead."
        )
    files, errors = [], []
    for path in _candidate_files(source):
        try:
            files += _parse_file(path)
        except CalibrationError as error:
            errors.append(error)
    if not files:
        raise next(iter(errors), None) or CalibrationError(
            f"{source} holds no calibration. Name the file itself."
        )
    for each in errors:
        log.warning("Skipping a file. %s", each)
    return files


def _candidate_files(folder: Path, depth: int = 2) -> Iterator[Path]:
    for path in sorted(list_folder(folder), key=lambda each: "right" in each.name.lower()):
        if path.is_dir() and depth and _EUROC_FOLDER.fullmatch(path.name):
            yield from _candidate_files(path, depth - 1)
        elif path.is_file() and _CALIBRATION_NAME.fullmatch(path.name):
            yield path


def _parse_file(path: Path) -> list[_ParsedFile]:
    content = read_file(path, MAX_CALIBRATION_MB, CalibrationError)
    is_npz = content.startswith(b"PK\x03\x04")
    text = "" if is_npz else decode_text(content, path, CalibrationError).replace("\xa0", " ")
    if ros.is_ost(text):
        return [_ParsedFile("ost.txt", each, path) for each in ros.split_ost(text)]
    if name := next((name for name, test in _TEXT_TESTS.items() if test(text)), None):
        return [_ParsedFile(name, text, path)]
    with _naming_files(path):
        document = parse_npz(content) if is_npz else parse_text(text)
    name = next((name for name, test in _DOCUMENT_TESTS.items() if test(document)), None)
    return [_ParsedFile(name, document, path)] if name else []


def _read_rig(
    files: list[_ParsedFile], units: str | None, cameras: Cameras | None, lens: Lens | None
) -> Rig:
    name, contents = files[0].format, [file.content for file in files]
    if name == "OpenCV":
        document = opencv.merge(contents)
        rig = rig_from_cameras(opencv.read_opencv(document, lens), cameras)
        return _in_metres(rig, units, document.get("units", "unit"))
    if units is not None and _parse_unit(units) != _METRES[own := _FORMAT_UNITS.get(name, "m")]:
        raise CalibrationError(f"This format is always in {own}. Leave the units out.")
    if name in _RIG_READERS:
        if len(files) > 1:
            raise CalibrationError(f"Each is a complete {name} calibration. Name one.")
        return _RIG_READERS[name](contents[0], cameras)
    found = {}
    for number, file in enumerate(files):
        try:
            found[number] = _CAMERA_READERS[name](file.content)
        except CalibrationError as cause:
            raise CalibrationError(f"In {file.path.name}: {cause}") from cause
    return rig_from_cameras(found, cameras)


def _in_metres(rig: Rig, given: str | None, stated: object) -> Rig:
    if given is None and stated is None:
        raise CalibrationError(
            f"Its baseline is {rig.baseline_m:.5g}, and this format states no unit. Give --units "
            "m, cm or mm; or, if it counts chessboard squares, their size, as in --units 25mm."
        )
    unit_m = _parse_unit(given or stated)
    if stated is not None and unit_m != _parse_unit(stated):
        raise CalibrationError(f"It states its unit, {stated}. Leave the units out.")
    return replace(rig, baseline_m=rig.baseline_m * unit_m)
