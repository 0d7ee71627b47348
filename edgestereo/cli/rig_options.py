"""The options that give a command its rig."""

from typing import Any, get_args

import click

from edgestereo.cli.options import PATH, choice, together
from edgestereo.errors import InputError
from edgestereo.geometry.calibration.loading import load_rig
from edgestereo.geometry.camera_model import Lens
from edgestereo.geometry.rig import Rig, warn_of_units

rig_options = together(
    click.option(
        "--calib", type=PATH, multiple=True, help="A calibration file or folder; repeatable."
    ),
    click.option("--units", help="The calibration's unit: m, cm, mm, or a square size like 25mm."),
    click.option("--lens", type=choice(*get_args(Lens)), help="If the file does not say."),
    click.option("--cameras", metavar="L,R", help="Pick a pair out of several, such as 2,3."),
    click.option("--focal-px", type=float, help="The rectified focal length, in place of --calib."),
    click.option("--baseline-m", type=float, help="The distance between the cameras."),
)


def pop_rig(options: dict[str, Any]) -> Rig | None:
    """Remove the `rig_options` from a command's keywords, and return their rig, if any."""
    calib, focal_px, baseline_m = map(options.pop, ("calib", "focal_px", "baseline_m"))
    details = {name: options.pop(name) for name in ("units", "cameras", "lens")}
    numbers = [each for each in (focal_px, baseline_m) if each is not None]
    if calib and numbers:
        raise InputError(
            "Two calibrations were given. Give --calib, or --focal-px and --baseline-m."
        )
    if calib:
        return load_rig(*calib, **details)
    if any(details.values()):
        raise InputError("--units, --lens and --cameras describe a file. Give --calib too.")
    if len(numbers) == 1:
        raise InputError("Depth needs both numbers. Give --focal-px and --baseline-m together.")
    return warn_of_units(Rig(focal_px=focal_px, baseline_m=baseline_m)) if numbers else None
