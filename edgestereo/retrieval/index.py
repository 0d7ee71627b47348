"""An index of stereo pairs for place recognition."""

import json
import logging
import math
import os
import sys
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from edgestereo.errors import InputError
from edgestereo.export.engine import BuildProgress
from edgestereo.formats.arrays import Array, Image
from edgestereo.formats.images import read_views
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.retrieval.descriptors import PairDescriptorExtractor
from edgestereo.retrieval.entries import absolute_name, check_timestamp, make_entry
from edgestereo.retrieval.index_folder import ModelSource, open_folder
from edgestereo.retrieval.indexing import IndexingReport, Progress, add_folder
from edgestereo.retrieval.labels import file_timestamp_s
from edgestereo.retrieval.store import Store

log = logging.getLogger(__name__)

PathName = str | os.PathLike[str]
View = PathName | Array
MAX_MATCHES = 1000


@dataclass(frozen=True)
class Match:
    left: str  # an absolute path, or the name under which arrays were added
    right: str
    distance: float
    timestamp_s: float
    fields: dict[str, Any]
    thumbnail: bytes = field(repr=False)  # the left view, as a small JPEG


class PlaceIndex:
    """A folder of pairs' descriptors. It keeps its model, so a copy needs no torch or network.

    A view is an image file, or a grey or RGB array of uint8 or uint16. Times are in seconds.

    Args:
        folder: The index. It is made if it is not there and `create` is true.
        model: For a new index: a name such as `resnet18-lr`, or a file. For an existing one, only
            another form of its own model, such as an engine; any other raises a ModelError.
        backend, precision, progress: As for `DepthEstimator`.
    """

    def __init__(
        self,
        folder: PathName,
        model: ModelSource | None = None,
        *,
        create: bool = True,
        backend: str = "auto",
        precision: str | None = None,
        progress: BuildProgress | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.card, loaded = open_folder(self.folder, model, create)
        spec = loaded.descriptor_spec
        self._store = Store(self.folder, spec.parts, spec.part_length)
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

        The time defaults to the left file's, or to now. `fields` is anything that JSON can hold.
        """
        if name is not None:
            names = name, name
        elif isinstance(left, str | os.PathLike) and isinstance(right, str | os.PathLike):
            names = absolute_name(left), absolute_name(right)
        else:
            raise InputError("Arrays need a name, which identifies a match. Give name=...")
        views, stored = _read(left, right), self._store.get(names[:1]).get(names[0])
        entry = make_entry(names, views, timestamp_s, fields, stored, _timestamp_of(left))
        if entry != stored:
            self._store.put({entry: self._extract(*views)})
        return entry != stored

    def add_folder(
        self,
        folder: PathName,
        *,
        fields_csv: PathName | None = None,
        report: Progress = lambda *_: None,
    ) -> IndexingReport:
        """Add a pair folder, with times and fields from a CSV file. Skip unreadable pairs."""
        labels = Path(fields_csv) if fields_csv else None
        return add_folder(self._store, self._extract, Path(folder), labels, report)

    def remove(self, *names: PathName) -> int:
        """Remove pairs by name, by left file, or by a folder above it. Return how many."""
        stored = sorted(self._store.names())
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

        `exclude_within_s` leaves out pairs that close to the query's `timestamp_s`. That defaults
        to the time under which its left file is indexed, then to the file's, and for arrays to now.
        """
        if k not in range(1, MAX_MATCHES + 1):
            raise InputError(f"{k} matches were asked for. Give 1 to {MAX_MATCHES}.")
        for name, value in {"largest distance": max_distance, "time": exclude_within_s}.items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"The {name} is {value}. Give a number of 0 or more.")
        vector, window_s = self._extract(*_read(left, right)), None
        if exclude_within_s is not None:
            if timestamp_s is None:
                names = [absolute_name(left)] if isinstance(left, str | os.PathLike) else []
                stored = self._store.get(names).values()
                timestamp_s = next((each.timestamp_s for each in stored), _timestamp_of(left))
            timestamp_s = check_timestamp(timestamp_s)
            window_s = timestamp_s - exclude_within_s, timestamp_s + exclude_within_s
        return [
            Match(e.left, e.right, distance, e.timestamp_s, json.loads(e.fields), e.thumbnail)
            for distance, e in self._store.nearest(vector, int(k), window_s)
            if max_distance is None or distance <= max_distance
        ]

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
    folders: Sequence[Path], output: Path, fields: Path | None, report: Progress, **options: Any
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
        reports = [places.add_folder(each, fields_csv=fields, report=report) for each in folders]
        added, present, skipped = zip(*reports, strict=True)
        counts = {"added": sum(added), "present": sum(present), "skipped": [*chain(*skipped)]}
        return {"index": output, "model": places.card.name, "pairs": len(places), **counts}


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


def _read(left: Any, right: Any) -> tuple[Image, Image]:
    paths = isinstance(left, str | os.PathLike) and isinstance(right, str | os.PathLike)
    return to_rgb_pair(*(read_views(Path(left), Path(right)) if paths else (left, right)))


def _timestamp_of(view: View) -> float:
    return file_timestamp_s(Path(view)) if isinstance(view, str | os.PathLike) else time.time()
