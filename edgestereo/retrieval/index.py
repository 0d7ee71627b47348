"""An index of stereo pairs for place recognition."""

import json
import logging
import math
import os
import sys
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

from edgestereo.errors import InputError
from edgestereo.export.engine import BuildProgress
from edgestereo.formats.arrays import Array, Image
from edgestereo.formats.images import read_views
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.geometry.rig import Rig
from edgestereo.retrieval.capture_times import capture_time_s, check_timestamp
from edgestereo.retrieval.descriptors import PairDescriptorExtractor
from edgestereo.retrieval.entries import Entry, absolute_name, new_pair
from edgestereo.retrieval.index_folder import ModelSource, open_folder
from edgestereo.retrieval.indexing import Indexer, IndexingReport, Progress
from edgestereo.retrieval.legacy_times import LegacyTimes, may_be_file_time
from edgestereo.retrieval.rectifying import PairRectifier
from edgestereo.retrieval.verification import Verifier, is_blank

log = logging.getLogger(__name__)

PathName = str | os.PathLike[str]
View = PathName | Array
MAX_MATCHES = 1000


@dataclass(frozen=True)
class Match:
    """An indexed pair that looks like the query. Only `same_place` says whether it is one."""

    left: str  # an absolute path, or the name under which arrays were added
    right: str
    distance: float  # between the descriptors
    timestamp_s: float | None  # None where the capture time is unknown
    fields: dict[str, Any]
    thumbnail: bytes = field(repr=False)  # the rectified left view, as a small JPEG
    _verify: Verifier = field(repr=False, compare=False)

    @cached_property
    def same_place(self) -> bool:
        """Whether local features match in a consistent geometry. It is computed when first read."""
        return self._verify(self.thumbnail)

    def as_json(self) -> dict[str, Any]:
        keys = "left", "right", "distance", "same_place", "timestamp_s", "fields"
        return {key: getattr(self, key) for key in keys}


class PlaceIndex:
    """A folder of pairs' descriptors. It keeps its model, so a copy needs no torch or network.

    A view is an image file, or a grey or RGB array of uint8 or uint16. Times are in seconds.

    Args:
        folder: The index. It is made if it is not there and `create` is true.
        model: For a new index: a name such as `resnet18-lr`, or a file. For an existing one, only
            another form of its own model, such as an engine; any other raises a ModelError.
        rig: The calibration of raw views, which are then rectified. By default, files in a
            recording take its own.
        rectified: The views are rectified already. Once an index holds raw pairs, a pair that
            has no rig is refused without this.
        backend, precision, progress: As for `DepthEstimator`.
    """

    def __init__(
        self,
        folder: PathName,
        model: ModelSource | None = None,
        *,
        create: bool = True,
        rig: Rig | None = None,
        rectified: bool = False,
        backend: str = "auto",
        precision: str | None = None,
        progress: BuildProgress | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.card, loaded, self._store = open_folder(self.folder, model, create)
        self._legacy, self._warned_of_times = LegacyTimes(self._store), False
        matches_rows = loaded.descriptor_spec.method != "lr"
        self._rectify = PairRectifier(rig, rectified, matches_rows, self._store.holds_raw_pairs)
        self._extract = PairDescriptorExtractor(loaded, backend, precision, progress)

    def __len__(self) -> int:
        return len(self._store)

    def add(
        self,
        left: View,
        right: View,
        *,
        name: str | None = None,
        timestamp_s: float | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> bool:
        """Add two files, or two arrays with a `name`. Return False if the pair was there already.

        The time defaults to the left file's capture time. For a camera's arrays, pass
        `timestamp_s=time.time()`. `fields` is anything that JSON can hold.
        """
        if name is not None:
            names = name, name
        elif _is_path(left) and _is_path(right):
            names = absolute_name(left), absolute_name(right)
        else:
            raise InputError("Arrays need a name, which identifies a match. Give name=...")
        rectified = self._rectify(views := _read(left, right), _file(left))
        captured_s = _capture_time_s(left) if timestamp_s is None else None
        pair = new_pair(names, views, rectified, captured_s, timestamp_s, fields)
        return self._indexer().add_pair(pair)

    def add_folder(
        self,
        *folders: PathName,
        fields_csv: PathName | None = None,
        keep_deleted: bool = False,
        report: Progress = lambda *_: None,
    ) -> IndexingReport:
        """Bring the index up to date with pair folders. Unreadable pairs are skipped.

        Args:
            fields_csv: Times and fields by pair name.
            keep_deleted: Keep the pairs whose files were deleted from these folders.
        """
        labels = Path(fields_csv) if fields_csv else None
        return self._indexer().add_folders(list(map(Path, folders)), labels, keep_deleted, report)

    def _indexer(self) -> Indexer:
        return Indexer(self._store, self._extract, self._rectify, self._legacy)

    def remove(self, *names: PathName) -> int:
        """Remove pairs by name, by left file, or by a folder above it. Return how many."""
        stored = sorted(entry.left for entry in self._store.summaries())
        found = {os.fspath(name): _select(stored, os.fspath(name)) for name in names}
        if removed := set[str]().union(*found.values()):
            self._store.remove(list(removed))
            if unknown := [name for name in found if not found[name]]:
                log.warning("%s holds nothing called %s.", self.folder, ", ".join(unknown))
        return len(removed)

    def query(
        self,
        left: View,
        right: View,
        k: int = 5,
        *,
        max_distance: float | None = None,
        exclude_within_s: float | None = None,
        timestamp_s: float | None = None,
    ) -> list[Match]:
        """Return up to `k` pairs, nearest first, leaving out those beyond `max_distance`.

        Args:
            exclude_within_s: Leave out pairs captured this close to the query. Those whose time
                is unknown stay.
            timestamp_s: The query's time. It defaults to the time under which its left file is
                indexed, and then to that file's capture time.

        Raises:
            InputError: A view is blank, or `exclude_within_s` is given and the query has no time.
            CalibrationError: The rig is of another size, or the index needs one and has none.
        """
        if k not in range(1, MAX_MATCHES + 1):
            raise InputError(f"{k} matches were asked for. Give 1 to {MAX_MATCHES}.")
        for name, value in {"largest distance": max_distance, "time": exclude_within_s}.items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"The {name} is {value}. Give a number of 0 or more.")
        views, window_s, kept = self.query_views(left, right), None, []
        for side, view in zip(("left", "right"), views, strict=True):
            if is_blank(view):
                raise InputError(
                    f"The query's {side} view is blank, so it shows no place. Check the lens cap "
                    "and the exposure, or query with another frame."
                )
        if exclude_within_s is not None:
            time_s = check_timestamp(self._time_of(left) if timestamp_s is None else timestamp_s)
            window_s = time_s - exclude_within_s, time_s + exclude_within_s
            unverified = self._store.summaries(unverified=True, window_s=window_s)
            kept = [e.left for e in map(self._legacy.checked, unverified) if e.timestamp_s is None]
        nearest = self._store.nearest(self._extract(*views), int(k), window_s, kept)
        verifier = Verifier(views[0])
        matches = [
            _match(self._legacy.checked(entry), distance, verifier)
            for distance, entry in nearest
            if max_distance is None or distance <= max_distance
        ]
        if window_s and not self._warned_of_times and any(m.timestamp_s is None for m in matches):
            self._warned_of_times = True
            log.warning("Some matches have no capture time, so they cannot be excluded by time.")
        return matches

    def holds_file(self, path: PathName) -> bool:
        """Return whether this file is a view of an indexed pair."""
        name = absolute_name(path)
        return any(name in (entry.left, entry.right) for entry in self._store.summaries())

    def query_views(self, left: View, right: View) -> tuple[Image, Image]:
        """Return a query's RGB views as they are described and verified: rectified, if raw."""
        return self._rectify(_read(left, right), _file(left), is_query=True).views

    def _time_of(self, left: View) -> float:
        stored = self._store.get_one(absolute_name(left)) if _is_path(left) else None
        trusted = stored and self._legacy.checked(stored) == stored and not may_be_file_time(stored)
        time_s = stored.timestamp_s if stored and trusted else _capture_time_s(left)
        if time_s is None:
            raise InputError(
                "The query has no capture time to exclude pairs around. Give it as --timestamp-s "
                "(timestamp_s= in Python), or index its folder with times from --fields."
            )
        return time_s

    def close(self) -> None:
        """Free the model, and compact the index if it changed, which keeps queries fast."""
        self._extract.close()
        self._store.compact()

    def __enter__(self) -> "PlaceIndex":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # After Ctrl-C or a full disk, compaction can wait for the next change.
        (self._extract if error_type else self).close()


def index_folders(
    folders: Sequence[Path],
    output: Path,
    fields: Path | None,
    keep_deleted: bool,
    report: Progress,
    **options: Any,
) -> dict[str, Any]:
    """Add folders to the index `output`, opened with `options`. Return a summary, as for JSON."""
    if fields and len(folders) > 1:
        raise InputError("One --fields file names the pairs of one folder. Add them one by one.")
    # Check first, so that a folder with no pairs does not leave a new, empty index.
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give a pair folder.")
        find_pairs(folder, lone=[])
    with PlaceIndex(output, **options) as places:
        done = places.add_folder(
            *folders, fields_csv=fields, keep_deleted=keep_deleted, report=report
        )
        return {"index": output, "model": places.card.name, "pairs": len(places), **asdict(done)}


def _select(sorted_names: list[str], name: str) -> set[str]:
    """Return the stored names that equal `name` or its absolute path, or lie in that folder."""
    path = absolute_name(name)
    folder = path.rstrip(os.sep) + os.sep
    spans = [(name, name + "\0"), (path, path + "\0"), (folder, folder + chr(sys.maxunicode))]
    return {
        each
        for first, last in (spans if name else spans[:1])
        for each in sorted_names[bisect_left(sorted_names, first) : bisect_left(sorted_names, last)]
    }


def _match(entry: Entry, distance: float, verifier: Verifier) -> Match:
    stored = entry.timestamp_s, json.loads(entry.fields), entry.thumbnail
    return Match(entry.left, entry.right, distance, *stored, verifier)


def _is_path(view: object) -> TypeGuard[PathName]:
    return isinstance(view, str | os.PathLike)


def _file(view: View) -> Path | None:
    return Path(view) if _is_path(view) else None


def _read(left: Any, right: Any) -> tuple[Image, Image]:
    paths = _is_path(left) and _is_path(right)
    return to_rgb_pair(*(read_views(Path(left), Path(right)) if paths else (left, right)))


def _capture_time_s(view: View) -> float | None:
    return capture_time_s(Path(view)) if _is_path(view) else None
