"""Descriptors and their entries in LanceDB. Users' text never goes into a filter."""

import datetime
import hashlib
import importlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgestereo.errors import InputError, needs_extra
from edgestereo.formats.arrays import Array
from edgestereo.retrieval.descriptors import distances

# Fewer than this are all compared exactly.
APPROXIMATE_FROM = 5000
_PAIRS_A_PARTITION, _PROBES, _MIN_SHORTLIST = 1000, 8, 60
_SCAN_ROWS, _KEYS_A_FILTER = 512, 1000
_INDEX_CACHE_BYTES = 2**29
# A reader in another process may still be on an older version.
_KEEP_VERSIONS = datetime.timedelta(minutes=10)
_TABLE = "pairs"


class Entry(NamedTuple):
    left: str
    right: str
    digest: str  # of the content, so that a file that changed is described again
    timestamp_s: float
    fields: str  # JSON
    thumbnail: bytes  # JPEG


def key_of(left: str) -> str:
    return hashlib.sha256(os.fsencode(left)).hexdigest()[:32]


def _among(keys: Sequence[str]) -> str:
    return f"key IN ({', '.join(map(repr, keys))})"


def _entry(row: dict[str, Any]) -> Entry:
    names: dict[str, Any] = {side: os.fsdecode(row[side]) for side in ("left", "right")}
    return Entry(**{name: row[name] for name in Entry._fields} | names)


class Store:
    """Each write is one transaction, which a killed process leaves whole or undone."""

    def __init__(self, folder: Path, length: int, parts: int, *, create: bool = False) -> None:
        os.environ.setdefault("LANCEDB_LOG", "error")
        with needs_extra("retrieval", "An index"):
            lancedb, self._arrow = map(importlib.import_module, ("lancedb", "pyarrow"))
        self._folder, self._length, self._parts = folder, length, parts
        arrow = self._arrow
        # File names need not be UTF-8.
        columns = {"key": arrow.string(), "left": arrow.binary(), "right": arrow.binary()}
        columns |= {"digest": arrow.string(), "timestamp_s": arrow.float64()}
        columns |= {"fields": arrow.string(), "thumbnail": arrow.binary()}
        self._schema = arrow.schema(columns | {"vector": arrow.list_(arrow.float32(), length)})
        with self._errors():
            database = lancedb.connect(
                str(folder.absolute()),
                read_consistency_interval=datetime.timedelta(0),
                session=lancedb.Session(index_cache_size_bytes=_INDEX_CACHE_BYTES),
            )
            if create:
                database.create_table(_TABLE, schema=self._schema, exist_ok=True)
            self._table = database.open_table(_TABLE)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError) as cause:
            raise InputError(
                f"Cannot use the index {self._folder}: {' '.join(str(cause).split())[:300]}. "
                "Check that it is whole and writable, and that the disk has space."
            ) from cause

    def __len__(self) -> int:
        with self._errors():
            return int(self._table.count_rows())

    def _rows(self, where: str | None, columns: Sequence[str]) -> Any:
        query = self._table.search().select(list(columns)).limit(None)
        return query.where(where) if where else query

    def names(self) -> list[str]:
        with self._errors():
            return list(map(os.fsdecode, self._rows(None, ["left"]).to_arrow()["left"].to_pylist()))

    def get(self, keys: Sequence[str]) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        with self._errors():
            for start in range(0, len(keys), _KEYS_A_FILTER):
                rows = self._rows(
                    _among(keys[start : start + _KEYS_A_FILTER]), ["key", *Entry._fields]
                )
                found |= {row["key"]: _entry(row) for row in rows.to_list()}
        return found

    def put(self, entries: Sequence[Entry], vectors: Array) -> None:
        """An entry replaces any that has its left name."""
        columns = {name: [getattr(each, name) for each in entries] for name in Entry._fields}
        columns["key"] = list(map(key_of, columns["left"]))
        columns |= {side: list(map(os.fsencode, columns[side])) for side in ("left", "right")}
        flat = np.ascontiguousarray(vectors, np.float32).ravel()
        columns["vector"] = self._arrow.FixedSizeListArray.from_arrays(flat, self._length)
        rows = self._arrow.table(columns, schema=self._schema)
        with self._errors():
            # A merge reads the stored vectors, so it is kept for when one is replaced.
            if self._table.count_rows(_among(columns["key"])):
                merge = self._table.merge_insert("key").when_matched_update_all()
                merge.when_not_matched_insert_all().execute(rows)
            else:
                self._table.add(rows)

    def remove(self, keys: Sequence[str]) -> None:
        with self._errors():
            for start in range(0, len(keys), _KEYS_A_FILTER):
                self._table.delete(_among(keys[start : start + _KEYS_A_FILTER]))

    def _vector_indexes(self) -> list[str]:
        return [each.name for each in self._table.list_indices() if each.columns == ["vector"]]

    def tidy(self) -> None:
        """Joins small files, and makes or extends the approximate index."""
        kinds = importlib.import_module("lancedb.index")
        with self._errors():
            self._table.optimize(cleanup_older_than=_KEEP_VERSIONS)
            if (count := len(self)) < APPROXIMATE_FROM:
                return
            # The partitions are drawn again each time that the index has doubled.
            name = f"vectors_{int(math.log2(count / APPROXIMATE_FROM))}"
            older = self._vector_indexes()
            if name not in older:
                partitions = max(2 * _PROBES, count // _PAIRS_A_PARTITION)
                settings = kinds.IvfSq("l2", partitions, max_iterations=10, sample_rate=48)
                self._table.create_index("vector", config=settings, name=name)
                self._table.create_index("key", config=kinds.BTree(), name="keys")
            for each in {*older} - {name}:
                self._table.drop_index(each)

    def nearest(
        self, vector: Array, count: int, excluded_s: tuple[float, float] | None = None
    ) -> list[tuple[float, Entry]]:
        """By the exact distance. A large index first draws up a shortlist, approximately."""
        where = excluded_s and "timestamp_s < {:f} OR timestamp_s > {:f}".format(*excluded_s)
        with self._errors():
            if self._vector_indexes():
                query = self._table.search(vector).select(["key", "vector", "_distance"])
                query = query.minimum_nprobes(_PROBES).maximum_nprobes(0)
                query = query.limit(max(_MIN_SHORTLIST, 4 * count))
                query = query.where(where, prefilter=True) if where else query
            else:
                query = self._rows(where, ["key", "vector"])
            best: list[tuple[float, str]] = []
            for batch in query.to_batches(_SCAN_ROWS):
                stored = batch["vector"].flatten().to_numpy().reshape(-1, self._length)
                found = distances(vector[None], stored, self._parts)[0].tolist()
                best = sorted([*best, *zip(found, batch["key"].to_pylist(), strict=True)])[:count]
        entries = self.get([key for _, key in best])
        return [(distance, entries[key]) for distance, key in best if key in entries]
