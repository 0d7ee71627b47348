"""The `calib.txt` of Middlebury and ETH3D scenes, whose baseline is in millimetres."""

import re

from edgestereo.errors import CalibrationError
from edgestereo.geometry.calibration.documents import frame_size
from edgestereo.geometry.calibration.key_value import KeyValueText
from edgestereo.geometry.cameras import Cameras
from edgestereo.geometry.rig import Rig

_DOFFS_ROUNDING_PX = 1.0


def is_middlebury(text: str) -> bool:
    return re.search(r"(?im)^[ \t]*cam0[ \t]*[=:][ \t\[]*[-+.\d]", text) is not None


def read_middlebury(text: str, cameras: Cameras | None) -> Rig:
    """Read the rig. The file has one pair, so `cameras` is ignored."""
    entries = KeyValueText(text)
    left = entries.numbers("cam0", 9).reshape(3, 3)
    doffs_px = float(entries.numbers("cam1", 9)[2] - left[0, 2])
    if "doffs" in entries:
        if abs(entries.number("doffs") - doffs_px) > _DOFFS_ROUNDING_PX:
            raise CalibrationError(
                f"Its doffs is {entries.number('doffs'):g}, but the centres of cam1 and cam0 are "
                f"{doffs_px:g} px apart. Correct one of them."
            )
        doffs_px = entries.number("doffs")
    has_size = "width" in entries or "height" in entries
    return Rig(
        focal_px=float(left[0, 0]),
        focal_y_px=float(left[1, 1]),
        baseline_m=entries.number("baseline") / 1000,
        doffs_px=doffs_px,
        centre_px=(float(left[0, 2]), float(left[1, 2])),
        size=frame_size(entries.number("width"), entries.number("height")) if has_size else None,
        unusual_rig=True,  # `load_rig` checks the units of every format
    )


def encode_middlebury(rig: Rig) -> bytes:
    assert rig.size is not None, "only a rig from `for_frame` is written"
    rows = [[" ".join(f"{x:g}" for x in row) for row in rig.matrix(side)] for side in (0, 1)]
    lines = [f"cam{side}=[{'; '.join(rows[side])}]" for side in (0, 1)]
    lines += [f"doffs={rig.doffs_px:g}", f"baseline={rig.baseline_m * 1000:g}"]
    return "\n".join([*lines, f"width={rig.size.width}", f"height={rig.size.height}", ""]).encode()
