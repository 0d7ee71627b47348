"""`edgestereo retrieve`"""

import datetime
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import click

from edgestereo.cli.options import PATH, backend_option, choice, json_option, together
from edgestereo.cli.retrieve_training import evaluate, train
from edgestereo.cli.terminal import (
    build_progress,
    counted,
    print_json,
    print_table,
    progress_bars,
    say,
)
from edgestereo.errors import InputError
from edgestereo.formats.files import refuse_to_overwrite, write_atomically
from edgestereo.formats.images import encode_png, read_views
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.network.descriptor_spec import PRETRAINED
from edgestereo.retrieval.index import DEFAULT_MODEL, PlaceIndex
from edgestereo.retrieval.sheet import draw_sheet
from edgestereo.runtime.backends.base import Precision

log = logging.getLogger(__name__)

# Smaller times count from the start of a recording, and not from 1970.
_FIRST_DATE_S = 10**8

_index_option = click.option("--index", "folder", type=PATH, required=True, help="Its folder.")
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
@click.option(
    "--model",
    help=f"A file, or one of {', '.join(PRETRAINED)}. [default: the index's; for a new one, "
    f"{DEFAULT_MODEL}]",
)
@_backend_options
@json_option
def index(
    folders: tuple[Path, ...], output: Path, fields: Path | None, as_json: bool, **options: Any
) -> None:
    """Add pair folders to an index. What is there already is skipped, or gets its new fields."""
    if missing := [each for each in folders if not each.is_dir()]:
        raise InputError(f"{missing[0]} is no folder. Give a pair folder.")
    if fields and len(folders) > 1:
        raise InputError("One --fields file names the pairs of one folder. Add them one by one.")
    for folder in folders:
        # A folder with no pairs must not leave a new, empty index.
        find_pairs(folder, lone=[])
    results, logged = [], 0
    with (
        progress_bars() as bars,
        PlaceIndex(output, **options, progress=build_progress(bars)) as places,
    ):
        task = bars.add_task("Indexing")

        def report(added: int, seen: int, total: int) -> None:
            nonlocal logged
            bars.update(task, completed=seen, total=total, description=f"{added} added")
            if bars.disable and added not in (0, logged):
                log.info("Added %s; %d of %d looked at", counted(added, "pair"), seen, total)
            logged = added

        results = [places.add_folder(each, fields_csv=fields, report=report) for each in folders]
        count = len(places)
    added, present = sum(each.added for each in results), sum(each.present for each in results)
    skipped = [fault for each in results for fault in each.skipped]
    if as_json:
        figures = {"pairs": count, "added": added, "present": present, "skipped": skipped}
        print_json({"index": output, "model": places.card.name, **figures})
    else:
        done = f"Added or updated {counted(added, 'pair')}"
        say(f"{done}; {present} there already, and {len(skipped)} unreadable.")
        say(f"{output} holds {counted(count, 'pair')}, described by {places.card.name}.")


@command.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_index_option
@json_option
def remove(names: tuple[str, ...], folder: Path, as_json: bool) -> None:
    """Take pairs out of an index. Their files are not touched, and need not exist.

    NAME is a left file, a folder above it, or the name under which arrays were added.
    """
    with PlaceIndex(folder, create=False) as places:
        removed, count = places.remove(*names), len(places)
    if not removed:
        raise InputError(f"{folder} holds none of those. Give a left file as `query` prints it.")
    if as_json:
        print_json({"removed": removed, "pairs": count})
    else:
        say(f"Removed {counted(removed, 'pair')}. {folder} holds {count}.")


@command.command("query")
@click.argument("left", type=PATH)
@click.argument("right", type=PATH)
@_index_option
@click.option("-k", "count", type=int, default=5, show_default=True, help="How many matches.")
@click.option("--max-distance", type=float, help="Farther pairs are no match.")
@click.option("--exclude-within-s", type=float, help="Leave out pairs so near in time.")
@click.option("--timestamp-s", type=float, help="The query's time. [default: its file's]")
@click.option("--sheet", type=PATH, help="Write a contact sheet, as a .png file.")
@click.option("--model", help="Another form of the index's own model, such as an engine.")
@_backend_options
@json_option
def query(
    left: Path,
    right: Path,
    folder: Path,
    count: int,
    sheet: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """The indexed pairs that are nearest to this one."""
    if sheet and sheet.suffix.lower() != ".png":
        raise InputError(f"A contact sheet is a PNG file. End {sheet} in .png.")
    refuse_to_overwrite([left, right], [sheet] if sheet else [])
    limits = {key: given.pop(key) for key in ("max_distance", "exclude_within_s", "timestamp_s")}
    with (
        progress_bars() as bars,
        PlaceIndex(folder, create=False, **given, progress=build_progress(bars)) as places,
    ):
        matches = places.query(left, right, count, **limits)
    if sheet:
        view = to_rgb_pair(*read_views(left, right))[0]
        write_atomically({sheet: encode_png(draw_sheet(view, str(left), matches))})
    if as_json:
        rows = [{k: v for k, v in vars(each).items() if k != "thumbnail"} for each in matches]
        print_json({"model": places.card.name, "matches": rows})
    elif matches:
        print_table(
            None,
            ["Distance", "Left view", "Local time", "Fields"],
            [
                [
                    f"{m.distance:.3f}",
                    m.left,
                    _time(m.timestamp_s),
                    json.dumps(m.fields, ensure_ascii=False)[1:-1],
                ]
                for m in matches
            ],
            text_columns=4,
        )
    else:
        say("No match.")


def _time(timestamp_s: float) -> str:
    with suppress(ValueError, OverflowError, OSError):
        if timestamp_s > _FIRST_DATE_S:
            return datetime.datetime.fromtimestamp(timestamp_s).isoformat(" ", "milliseconds")
    return f"{timestamp_s:.2f} s"


command.add_command(train)
command.add_command(evaluate)
