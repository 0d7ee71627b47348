"""`edgestereo capture`"""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.monitor import Monitor, stop_on_signal
from edgestereo.cli.options import PATH, SIZE, FiniteRange, json_option
from edgestereo.cli.stream_options import pop_source_options, preview_options, source_options
from edgestereo.cli.terminal import counted, print_json, say
from edgestereo.formats.arrays import Size
from edgestereo.geometry.chessboard import check_board
from edgestereo.runtime.capture import Capture
from edgestereo.runtime.sources.base import SourceOptions
from edgestereo.runtime.sources.registry import open_source


@click.command("capture")
@source_options
@click.option("-o", "--output", type=PATH, required=True, help="A pair folder.")
@click.option("--board", type=SIZE, help="Keep only sharp, new views of this chessboard.")
@click.option("--every-s", type=FiniteRange(0), default=0, help="The least time between pairs.")
@click.option("--max-mb", type=FiniteRange(0, min_open=True), help="Stop at this size.")
@preview_options
@json_option
def command(
    source: str,
    right_source: str | None,
    frames: int | None,
    output: Path,
    board: Size | None,
    every_s: float,
    max_mb: float | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Save stereo pairs without loss, with their timestamps.

    SOURCE is as for `live`. --board counts the inner corners, as in 9x6. Stop with Ctrl-C.
    """
    options, board = SourceOptions(**pop_source_options(given)), board and check_board(board)
    with stop_on_signal() as stop, closing(open_source(source, right_source, options)) as opened:
        capture = Capture(opened, output, board=board, every_s=every_s, max_mb=max_mb)
        monitor = Monitor(capture.preview, lambda: capture.status, lambda _: str(capture))
        with closing(capture), monitor.showing(**given):
            capture.run(frames, lambda: stop.is_set() or not monitor.update())
    saved, coverage = capture.recording.added, capture.picker and capture.picker.coverage_percent
    if as_json:
        print_json({"folder": output, "pairs": saved, "coverage_percent": coverage})
        return
    say(f"Saved {counted(saved, 'pair')} in {output}")
    if board and not saved:
        say(f"No sharp {board} board was seen in both views. --board counts inner corners.")
    elif board:
        say(f"The board's corners covered {coverage:.0f}% of the views. Aim for 20 pairs and 70%.")
