"""An index of stereo pairs, which answers: where have I seen this scene?"""

import hashlib
import json
import logging
import math
import os
import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from filelock import FileLock

from edgestereo.errors import InputError, ModelError
from edgestereo.export.conversion import load_graph
from edgestereo.export.engine import BuildProgress
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.formats.files import check_writable, read_text, write_atomically
from edgestereo.formats.images import read_views
from edgestereo.formats.pairs import find_pairs, list_folder
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.formats.records import Record, parse_stored
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.card import ModelCard
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import encode_onnx
from edgestereo.network.descriptor_spec import PRETRAINED
from edgestereo.retrieval.descriptors import PairDescriptorExtractor, stretched
from edgestereo.retrieval.labels import Labels, file_timestamp_s
from edgestereo.retrieval.store import Entry, Store, key_of

log = logging.getLogger(__name__)

View = str | os.PathLike[str] | Array
DEFAULT_MODEL = "resnet18-3d-d"
MAX_MATCHES = 1000
_CARD_NAME, _MODEL_NAME = "index.json", "model.onnx"
_THUMBNAIL_PX, _MAX_FIELDS_BYTES = 256, 2**16
_COMMIT_EVERY_S, _COMMIT_PAIRS, _TIDY_EVERY_WRITES = 5, 256, 100


class _IndexCard(Record):
    format_version: Literal[1] = 1
    model: ModelCard


@dataclass(frozen=True)
class Match:
    left: str  # an absolute path, or the name under which arrays were added
    right: str
    distance: float
    timestamp_s: float
    fields: dict[str, Any]
    thumbnail: bytes = field(repr=False)  # the left view, as a small JPEG


class Added(NamedTuple):
    added: int
    present: int
    skipped: list[str]  # why each unreadable pair was


class PlaceIndex:
    """A folder of described pairs. It keeps its model, so a copy needs no torch and no network.

    Args:
        folder: The index. It is made if it is not there and `create` is true.
        model: For a new index: a name such as `resnet18-lr`, or a file. For an existing one, only
            another form of its own model, such as an engine.
        backend, precision, progress: As for `DepthEstimator`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: str | os.PathLike[str] | None = None,
        *,
        create: bool = True,
        backend: str = "auto",
        precision: str | None = None,
        progress: BuildProgress | None = None,
    ) -> None:
        self.folder, given = Path(folder), None
        if not (self.folder / _CARD_NAME).exists():
            if not create:
                raise InputError(
                    f"{folder} is no index. Make one with `edgestereo retrieve index`."
                )
            given = self._create(model or DEFAULT_MODEL)
        path = self.folder / _CARD_NAME
        self.card = parse_stored(_IndexCard, read_text(path, 1), path, InputError).model
        own = self.folder / _MODEL_NAME
        # A later release may give the name other stereo weights.
        if model == self.card.name and model in PRETRAINED and own.exists():
            model = None
        given = given or load_model(model or own)
        spec = given.descriptor_spec
        if (given.card.source_sha256, given.card.size) != (self.card.source_sha256, self.card.size):
            raise ModelError(
                f"{folder} holds descriptors of {self.card.name}, and those of {given.path} cannot "
                "be compared with them. Leave the model out, or make another index."
            )
        self._store = Store(self.folder, spec.parts * spec.part_length, spec.parts)
        self._describe = PairDescriptorExtractor(given, backend, precision, progress)
        self._writes = 0

    def _writing(self) -> FileLock:
        return FileLock(self.folder / ".lock")

    def _create(self, source: str | os.PathLike[str]) -> Model:
        check_writable(self.folder / _CARD_NAME)
        own = {_MODEL_NAME, "pairs.lance", "__manifest"}
        # A model with no lock beside it is the user's, and not left by a start that was killed.
        resumed = (self.folder / ".lock").exists()
        if self.folder.exists() and {p.name for p in list_folder(self.folder)} - (
            own if resumed else set()
        ):
            raise InputError(f"{self.folder} holds other files. Give a new folder for the index.")
        model = load_model(source)
        spec = model.descriptor_spec
        files = (
            {}
            if isinstance(model, EngineModel)
            else {_MODEL_NAME: encode_onnx(load_graph(model), model.card)}
        )
        files[_CARD_NAME] = _IndexCard(model=model.card).model_dump_json(indent=1).encode()
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._writing():
            if not (self.folder / _CARD_NAME).exists():
                Store(self.folder, spec.parts * spec.part_length, spec.parts, create=True)
                write_atomically({self.folder / name: content for name, content in files.items()})
        return model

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
        """Two files, or two arrays with a `name`. False if the pair was there already.

        The time defaults to the left file's, or to now. `fields` is anything that JSON can hold.
        """
        if name is None and not (_is_path(left) and _is_path(right)):
            raise InputError("Arrays need a name, by which a match is known. Give name=...")
        names = (name, name) if name is not None else (_absolute(left), _absolute(right))
        views, known = _read(left, right), self._store.get([key_of(names[0])])
        entry = _entry(names, views, timestamp_s, fields, known, _timestamp_of(left))
        if entry in known.values():
            return False
        self._commit([(entry, self._describe(*views))])
        return True

    def add_folder(
        self,
        folder: str | os.PathLike[str],
        *,
        fields_csv: str | os.PathLike[str] | None = None,
        report: Callable[[int, int, int], None] = lambda *_: None,
    ) -> Added:
        """`report` gets the pairs that are safely added, those looked at, and all of them."""
        pairs = find_pairs(Path(folder), lone=(skipped := list[str]()))
        for fault in skipped:
            log.warning("Skipping a pair. %s", fault)
        labels = Labels(Path(folder), pairs, Path(fields_csv) if fields_csv else None)
        batch: list[tuple[Entry, Array]] = []
        added, present, committed_s = 0, 0, time.monotonic()
        known: dict[str, Entry] = {}
        for place, pair in enumerate(pairs):
            if place % _COMMIT_PAIRS == 0:
                coming = pairs[place : place + _COMMIT_PAIRS]
                known = self._store.get([key_of(_absolute(each.left)) for each in coming])
            try:
                views = to_rgb_pair(*pair.read())
                names = _absolute(pair.left), _absolute(pair.right or pair.left)
                entry = _entry(names, views, *labels.of(pair), known, file_timestamp_s(pair.left))
            except InputError as fault:
                log.warning("Skipping a pair. %s", fault)
                skipped.append(str(fault))
            else:
                if known.get(key_of(entry.left)) == entry:
                    present += 1
                else:
                    batch.append((entry, self._describe(*views)))
            due = len(batch) == _COMMIT_PAIRS or time.monotonic() - committed_s > _COMMIT_EVERY_S
            if batch and (due or place + 1 == len(pairs)):
                self._commit(batch)
                added, batch, committed_s = added + len(batch), [], time.monotonic()
            report(added, place + 1, len(pairs))
        return Added(added, present, skipped)

    def _commit(self, batch: list[tuple[Entry, Array]]) -> None:
        with self._writing():
            self._store.put([entry for entry, _ in batch], np.array([each for _, each in batch]))
            self._writes += 1
            if self._writes % _TIDY_EVERY_WRITES == 0:
                self._store.tidy()

    def remove(self, *names: str | os.PathLike[str]) -> int:
        """By a pair's name, its left file, or a folder above that. Gives how many went."""
        with self._writing():
            stored = sorted(self._store.names())
            found = {name: _named(stored, os.fspath(name)) for name in names}
            going = set[str]().union(*found.values())
            self._store.remove(list(map(key_of, going)))
        self._writes += bool(going)
        if going and (unknown := [os.fspath(name) for name in names if not found[name]]):
            log.warning("%s holds nothing called %s.", self.folder, ", ".join(unknown))
        return len(going)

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
        """The nearest pairs first; none where all are beyond `max_distance`.

        `exclude_within_s` leaves out pairs so near to the query's own time. That defaults to the
        time under which its left file is indexed, then to the file's, and for arrays to now.
        """
        if k not in range(1, MAX_MATCHES + 1):
            raise InputError(f"{k} matches were asked for. Give 1 to {MAX_MATCHES}.")
        for name, value in {"largest distance": max_distance, "time": exclude_within_s}.items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"The {name} is {value}. Give a number of 0 or more.")
        vector, excluded_s = self._describe(*_read(left, right)), None
        if exclude_within_s is not None:
            if timestamp_s is None:
                known = self._store.get([key_of(_absolute(left))]) if _is_path(left) else {}
                timestamp_s = next((e.timestamp_s for e in known.values()), _timestamp_of(left))
            excluded_s = _finite(timestamp_s) - exclude_within_s, timestamp_s + exclude_within_s
        return [
            Match(
                each.left,
                each.right,
                distance,
                each.timestamp_s,
                json.loads(each.fields),
                each.thumbnail,
            )
            for distance, each in self._store.nearest(vector, int(k), excluded_s)
            if max_distance is None or distance <= max_distance
        ]

    def close(self) -> None:
        """After a change, this also tidies the index, which keeps queries fast."""
        self._describe.close()
        if self._writes:
            self._writes = 0
            with self._writing():
                self._store.tidy()

    def __enter__(self) -> "PlaceIndex":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # After Ctrl-C or a full disk, tidying can wait for the next change.
        self._writes *= kind is None
        self.close()


def _is_path(view: View) -> bool:
    return isinstance(view, str | os.PathLike)


def _absolute(path: Any) -> str:
    """The folder's links are followed, and the file's own name is kept."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100
    return str(whole.resolve() if whole.is_dir() else whole.parent.resolve() / whole.name)


def _named(stored: list[str], name: str) -> set[str]:
    """Those of the sorted names that are this one, or lie in it as a folder."""
    whole = _absolute(name)
    folder = whole.rstrip(os.sep) + os.sep
    spans = [(name, name + "\0"), (whole, whole + "\0"), (folder, folder + chr(sys.maxunicode))]
    return {
        each
        for first, last in (spans if name else spans[:1])
        for each in stored[bisect_left(stored, first) : bisect_left(stored, last)]
    }


def _read(left: Any, right: Any) -> tuple[Image, Image]:
    paths = _is_path(left) and _is_path(right)
    return to_rgb_pair(*(read_views(Path(left), Path(right)) if paths else (left, right)))


def _timestamp_of(view: Any) -> float:
    return file_timestamp_s(Path(view)) if _is_path(view) else time.time()


def _finite(timestamp_s: float) -> float:
    if not math.isfinite(timestamp_s):
        raise InputError(f"The timestamp is {timestamp_s}. Give a number of seconds.")
    return float(timestamp_s)


def thumbnail_of(view: Image) -> bytes:
    scale = min(1, _THUMBNAIL_PX / max(size_of(view)))
    small = stretched(view, Size(*(max(1, round(side * scale)) for side in size_of(view))))
    return cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()


def _entry(
    names: tuple[str, str],
    views: Iterable[Image],
    timestamp_s: float | None,
    fields: Mapping[str, Any] | None,
    known: Mapping[str, Entry],
    usual_timestamp_s: float,
) -> Entry:
    """Fields that are not given again stay as they are stored, and the time with them."""
    left, right = views
    digest = hashlib.sha256(left.tobytes() + right.tobytes()).hexdigest()
    before = known.get(key_of(names[0]))
    if before is None or (before.digest != digest and before.fields == "{}"):
        before = Entry(*names, digest, usual_timestamp_s, "{}", thumbnail_of(left))
    elif before.digest != digest:
        before = before._replace(digest=digest, thumbnail=thumbnail_of(left))
        if fields is None:
            log.warning("%s has new pixels. It keeps its fields and their time.", names[0])
    try:
        text = (
            before.fields
            if fields is None
            else json.dumps(dict(fields), allow_nan=False, default=lambda each: each.tolist())
        )
    except (TypeError, ValueError, AttributeError) as cause:
        raise InputError("The fields must be text, finite numbers, lists and dicts.") from cause
    if len(text) > _MAX_FIELDS_BYTES:
        raise InputError("The fields are over 64 kB. Store a file's name in their place.")
    stamped_s = before.timestamp_s if timestamp_s is None else _finite(timestamp_s)
    return before._replace(right=names[1], timestamp_s=stamped_s, fields=text)
