"""`edgestereo retrieve`"""

import datetime
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import click

from edgestereo.cli import terminal
from edgestereo.cli.options import PATH, backend_option, choice, json_option, together
from edgestereo.cli.retrieve_training import evaluate, train
from edgestereo.cli.rig_options import pop_rig, rig_options
from edgestereo.cli.terminal import counted, print_json, say
from edgestereo.errors import InputError, OutputError
from edgestereo.formats.mpo import MPO_SUFFIX
from edgestereo.network.descriptor_spec import PRETRAINED
from edgestereo.retrieval.index import Match, PlaceIndex, index_folders
from edgestereo.retrieval.index_folder import DEFAULT_MODEL
from edgestereo.retrieval.sheet import check_sheet_path, write_sheet
from edgestereo.runtime.backends.base import Precision

log = logging.getLogger(__name__)

# Smaller times count from the start of a recording, and not from 1970.
_FIRST_DATE_S = 10**8

_index_option = click.option("--index", "folder", type=PATH, required=True, help="The index.")
_own_model_option = click.option(
    "--model", help="Another form of the index's own model, such as an engine."
)
_view_options = together(
    rig_options, click.option("--rectified", is_flag=True, help="The views are rectified already.")
)
_backend_options = together(
    backend_option(),
    click.option(
        "--precision", type=choice(*get_args(Precision)), help="[default: the back end's]"
    ),
)


@click.group("retrieve")
def command() -> None:
    """Find where a scene was seen before, among your own stereo pairs."""


@command.command("index")
@click.argument("folders", metavar="DIR...", type=PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, required=True, help="The index: a folder.")
@click.option("--fields", type=PATH, help="A CSV file: name, timestamp_s, and your own columns.")
@click.option("--keep-deleted", is_flag=True, help="Keep pairs whose files were deleted from DIR.")
@click.option(
    "--model",
    help=f"A file, or one of {', '.join(PRETRAINED)}. [default: the index's; for a new one, "
    f"{DEFAULT_MODEL}]",
)
@_view_options
@_backend_options
@json_option
def index(as_json: bool, **options: Any) -> None:
    """Add pair folders to an index, or bring it up to date with them.

    Pairs that it already holds are skipped, or get new fields. Those that have moved get their new
    paths, and those that were deleted from DIR are removed. Raw pairs need --calib.
    """
    options["rig"] = pop_rig(options)
    with terminal.progress_bars() as bars:
        task, logged = bars.add_task("Indexing"), 0

        def report(added: int, read: int, total: int) -> None:
            nonlocal logged
            bars.update(task, completed=read, total=total, description=f"{added} added")
            if bars.disable and added not in (0, logged):
                log.info("Added %s; %d of %d read", counted(added, "pair"), read, total)
            logged = added

        summary = index_folders(**options, report=report, progress=terminal.build_progress(bars))
    if as_json:
        print_json(summary)
        return
    added, pairs = (counted(summary[key], "pair") for key in ("added", "pairs"))
    others = f"{summary['present']} there already, and {len(summary['skipped'])} unreadable"
    say(f"Added or updated {added}; {others}.")
    if summary["moved"] or summary["removed"]:
        say(f"Found {summary['moved']} at new paths, and removed {summary['removed']} deleted.")
    say(f"{summary['index']} holds {pairs}, with descriptors from {summary['model']}.")


@command.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_index_option
@_own_model_option
@json_option
def remove(names: tuple[str, ...], folder: Path, model: str | None, as_json: bool) -> None:
    """Remove pairs from an index. Their files are not touched, and need not exist.

    NAME is a left file, a folder above it, or the name under which arrays were added.
    """
    with PlaceIndex(folder, model, create=False) as places:
        removed, count = places.remove(*names), len(places)
    if not removed:
        raise InputError(
            f"{folder} holds none of those. Check the path. It must be an indexed left file, as "
            "`query` prints it, or a folder above one."
        )
    if as_json:
        print_json({"removed": removed, "pairs": count})
    else:
        say(f"Removed {counted(removed, 'pair')}. {folder} holds {count}.")


@command.command("query")
@click.argument("left", type=PATH)
@click.argument("right", type=PATH, required=False)
@_index_option
@click.option("-k", type=int, default=5, show_default=True, help="How many matches.")
@click.option("--max-distance", type=float, help="Leave out pairs at a greater distance.")
@click.option("--exclude-within-s", type=float, help="Leave out pairs this close in time.")
@click.option("--timestamp-s", type=float, help="The query's time. [default: its capture time]")
@click.option("--sheet", type=PATH, help="Write a contact sheet, as a .png file.")
@_own_model_option
@_view_options
@_backend_options
@json_option
def query(
    left: Path, right: Path | None, sheet: Path | None, as_json: bool, **options: Any
) -> None:
    """List the indexed pairs that are most similar to this one, and whether each is its place."""
    if not right and left.suffix.lower() != MPO_SUFFIX:
        raise InputError("Give the right view too. Only an MPO file can be given alone.")
    right = right or left
    if sheet:
        check_sheet_path(sheet, left, right)
    options["rig"] = pop_rig(options)
    keys = "folder", "model", "backend", "precision", "rig", "rectified"
    opening = {key: options.pop(key) for key in keys}
    with (
        terminal.progress_bars() as bars,
        PlaceIndex(create=False, **opening, progress=terminal.build_progress(bars)) as places,
    ):
        if sheet and sheet.exists() and places.holds_file(sheet):
            raise OutputError(f"{sheet} is a view of an indexed pair. Choose another output name.")
        matches = places.query(left, right, **options)
    if sheet:
        write_sheet(sheet, places.query_views(left, right)[0], left, matches)
    if as_json:
        rows = [each.as_json() for each in matches]
        print_json({"model": places.card.name, "matches": rows})
    elif matches:
        headings = ["Distance", "Same place", "Left view", "Local time", "Fields"]
        terminal.print_table(None, headings, map(_table_row, matches), text_columns=5)
    else:
        say("No match.")


def _table_row(match: Match) -> list[str]:
    fields = json.dumps(match.fields, ensure_ascii=False)[1:-1]
    verdict = "yes" if match.same_place else "no"
    return [f"{match.distance:.3f}", verdict, match.left, _format_time(match.timestamp_s), fields]


def _format_time(timestamp_s: float | None) -> str:
    if timestamp_s is None:
        return "unknown"
    with suppress(ValueError, OverflowError, OSError):
        if timestamp_s > _FIRST_DATE_S:
            return datetime.datetime.fromtimestamp(timestamp_s).isoformat(" ", "milliseconds")
    return f"{timestamp_s:.2f} s"


command.add_command(train)
command.add_command(evaluate)
