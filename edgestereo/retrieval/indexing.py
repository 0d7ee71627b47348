"""Adding a folder of pairs to an index, in batches that survive a killed process."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.retrieval.descriptors import PairDescriptorExtractor
from edgestereo.retrieval.entries import Entry, absolute_name, make_entry
from edgestereo.retrieval.labels import Labels, file_timestamp_s
from edgestereo.retrieval.store import Store

log = logging.getLogger(__name__)

# Takes the numbers of pairs that are safely stored, that were read, and that the folder holds.
Progress = Callable[[int, int, int], None]
_COMMIT_EVERY_S, _BATCH_PAIRS = 5, 256


class IndexingReport(NamedTuple):
    added: int  # or updated
    present: int  # already there, and unchanged
    skipped: list[str]  # the error of each unreadable pair


def add_folder(
    store: Store,
    extract: PairDescriptorExtractor,
    folder: Path,
    fields_csv: Path | None,
    report: Progress,
) -> IndexingReport:
    pairs = find_pairs(folder, lone=(skipped := list[str]()))
    for message in skipped:
        log.warning("Skipping a pair. %s", message)
    labels, batch = Labels(folder, pairs, fields_csv), dict[Entry, Array]()
    added, present, committed_s = 0, 0, time.monotonic()
    for number, pair in enumerate(pairs):
        if number % _BATCH_PAIRS == 0:
            stored = store.get([absolute_name(p.left) for p in pairs[number:][:_BATCH_PAIRS]])
        try:
            views = to_rgb_pair(*pair.read())
            names = absolute_name(pair.left), absolute_name(pair.right or pair.left)
            before, default_s = stored.get(names[0]), file_timestamp_s(pair.left)
            entry = make_entry(names, views, *labels.of(pair), before, default_s)
        except InputError as error:
            log.warning("Skipping a pair. %s", error)
            skipped.append(str(error))
        else:
            if entry == before:
                present += 1
            else:
                batch[entry] = extract(*views)
        due = len(batch) == _BATCH_PAIRS or time.monotonic() - committed_s > _COMMIT_EVERY_S
        if batch and (due or number + 1 == len(pairs)):
            store.put(batch)
            added, batch, committed_s = added + len(batch), {}, time.monotonic()
        report(added, number + 1, len(pairs))
    return IndexingReport(added, present, skipped)
