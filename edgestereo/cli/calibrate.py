"""`edgestereo calibrate`"""

from pathlib import Path
from typing import get_args

import click

from edgestereo.cli.options import PATH, SIZE, FiniteRange, choice, json_option
from edgestereo.cli.terminal import print_json, progress_bars, say
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size
from edgestereo.formats.files import check_writable, write_atomically
from edgestereo.formats.pairs import find_pairs
from edgestereo.geometry.calibrating import MAX_PAIRS, calibrate_rig
from edgestereo.geometry.calibration.opencv import check_rig_suffix, encode_rig
from edgestereo.geometry.camera_model import Lens
from edgestereo.geometry.chessboard import check_board


@click.command("calibrate")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--board", type=SIZE, required=True, help="Inner corners, such as 9x6.")
@click.option("--square-mm", type=FiniteRange(0, min_open=True), required=True, help="As measured.")
@click.option("-o", "--output", type=PATH, required=True, help="A .yaml, .json or .xml file.")
@click.option("--lens", type=choice(*get_args(Lens)), default="pinhole", show_default=True)
@click.option("--swap", is_flag=True, help="The first views are the right camera's.")
@json_option
def command(
    folder: Path, board: Size, square_mm: float, output: Path, lens: Lens, swap: bool, as_json: bool
) -> None:
    """Make a rig from a pair folder that shows a chessboard."""
    check_board(board)
    check_rig_suffix(output.suffix)
    check_writable(output)
    pairs = find_pairs(folder, swap=swap)
    if len(pairs) > MAX_PAIRS:
        raise InputError(
            f"{folder} holds {len(pairs)} pairs, and the limit is {MAX_PAIRS}. Pick the useful "
            f"ones with: edgestereo capture DIR --board {board} -o PICKED"
        )
    with progress_bars() as bars:
        tracked = bars.track(pairs, description="Finding the board")
        rig, error_px, row_error_px, used, dropped = calibrate_rig(
            tracked, board, square_mm / 1000, lens
        )
    write_atomically({output: encode_rig(rig, output.suffix)})
    if as_json:
        figures = {"baseline_m": rig.baseline_m, "focal_px": rig.focal_px, "size": rig.size}
        figures |= {"error_px": error_px, "row_error_px": row_error_px}
        print_json({"rig": output, **figures, "used": used, "dropped": dropped})
        return
    for name, reason in dropped.items():
        say(f"Dropped pair {name}: {reason}")
    say(f"Used {len(used)} of {len(pairs)} pairs, of {rig.size}")
    say(
        f"Error:    {error_px:.2f} px in reprojection, {row_error_px:.2f} px between rectified rows"
    )
    say(f"Baseline: {1000 * rig.baseline_m:.1f} mm; focal length {rig.focal_px:.1f} px")
    say(f"Wrote {output}")
