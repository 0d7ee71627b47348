"""Recognising a calibration by its content."""

import os
from pathlib import Path

from edgestereo.errors import CalibrationError
from edgestereo.formats.files import read_text
from edgestereo.formats.pairs import list_folder
from edgestereo.geometry.calibration.entries import Entries
from edgestereo.geometry.calibration.kitti import Cameras, read_kitti
from edgestereo.geometry.calibration.middlebury import is_middlebury, read_middlebury
from edgestereo.geometry.rig import Rig

MAX_CALIBRATION_MB = 10
UNITS = ("m", "cm", "mm")
_FILE_NAMES = ("calib.txt", "calib_cam_to_cam.txt")


def load_rig(
    *sources: str | os.PathLike[str], units: str | None = None, cameras: Cameras | None = None
) -> Rig:
    """Read a calibration from its file, or from the folder that holds it.

    `units` is the baseline's unit, for formats that state none. `cameras` picks a pair out of
    several, left first: `(2, 3)` or `"2,3"`.
    """
    if units is not None and units not in UNITS:
        raise CalibrationError(f"{units!r} is not a unit. Give one of {', '.join(UNITS)}.")
    paths = [path for source in sources for path in _files_of(Path(source))]
    if len(paths) != 1:
        raise CalibrationError(
            f"A Middlebury or KITTI calibration is one file, but {len(paths)} were given. Give one."
        )
    (path,) = paths
    entries = Entries(read_text(path, MAX_CALIBRATION_MB, CalibrationError))
    try:
        return _read(entries, units, cameras)
    except CalibrationError as cause:
        raise CalibrationError(f"Cannot use the calibration {path}. {cause}") from cause


def _files_of(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    if found := [path for path in list_folder(source) if path.name.lower() in _FILE_NAMES]:
        return found
    raise CalibrationError(f"{source} holds no {' or '.join(_FILE_NAMES)}. Name the file itself.")


def _read(entries: Entries, units: str | None, cameras: Cameras | None) -> Rig:
    if is_middlebury(entries):
        rig, own_units = read_middlebury(entries), "mm"
    elif kitti := read_kitti(entries, cameras):
        rig, own_units = kitti, "m"
    else:
        raise CalibrationError(
            "It is neither Middlebury's format nor KITTI's (12 numbers a camera). "
            "For rectified views, give --focal-px and --baseline-m instead."
        )
    if units not in (None, own_units):
        raise CalibrationError(f"This format is always in {own_units}. Leave the units out.")
    return rig
