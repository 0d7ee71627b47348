"""`edgestereo capture`"""

import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from edgestereo.cli.options import PATH, SIZE, FiniteRange, json_option
from edgestereo.cli.terminal import counted, print_json, say
from edgestereo.cli.watching import (
    Watcher,
    pop_source_options,
    preview_options,
    source_options,
    stop_signals,
)
from edgestereo.formats.arrays import Size
from edgestereo.formats.recording import RecordingFullError
from edgestereo.geometry.chessboard import check_board
from edgestereo.runtime.live import sources
from edgestereo.runtime.live.capture import Capture
from edgestereo.runtime.result import DepthFilter

log = logging.getLogger(__name__)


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
    as_json: bool,
    **given: Any,
) -> None:
    """Save stereo pairs without loss, with their timestamps.

    SOURCE is as for `live`. --board counts the inner corners, as in 9x6. Stop with Ctrl-C.
    """
    options = sources.source_options(**pop_source_options(given))
    choices = {"board": board and check_board(board), "swap": options.swap}
    choices |= {key: given.pop(key) for key in ("every_s", "max_mb")}
    with stop_signals() as stop, ExitStack() as held:
        opened = held.enter_context(closing(sources.open_source(source, right_source, options)))
        capture = held.enter_context(closing(Capture(opened, output, **choices)))  # type: ignore[arg-type]
        watcher = Watcher(held, given, capture.preview, lambda: capture.status, DepthFilter())
        try:
            while capture.recording.added != frames and not stop.is_set():
                capture.step()
                if not watcher.update(lambda _: str(capture)):
                    break
        except RecordingFullError as full:
            log.warning("%s", full)
        except EOFError:
            pass
    saved, coverage = capture.recording.added, capture.picker and capture.picker.coverage_percent
    if as_json:
        print_json({"folder": output, "pairs": saved, "coverage_percent": coverage})
        return
    say(f"Saved {counted(saved, 'pair')} in {output}")
    if board and not saved:
        say(f"No sharp {board} board was seen in both views. --board counts inner corners.")
    elif board:
        say(f"The board's corners covered {coverage:.0f}% of the views. Aim for 20 pairs and 70%.")
