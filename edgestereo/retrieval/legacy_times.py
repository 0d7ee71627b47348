"""Checking the times in an index from release 0.1.0.

That release stored a file's modification time where it had no capture time, and did not record
which it had stored. The checks run as entries are read, so a read-only index gets them too.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from edgestereo.formats.timestamps import too_dense_for_frames
from edgestereo.retrieval.capture_times import MAX_TIMESTAMP_S
from edgestereo.retrieval.entries import Entry
from edgestereo.retrieval.store import Store


class LegacyTimes:
    def __init__(self, store: Store) -> None:
        self._store = store

    def checked(self, entry: Entry, moved_to: str | None = None) -> Entry:
        """Return the entry, without its time if that is shown not to be a capture time."""
        if entry.time_verified or entry.timestamp_s is None:
            return entry
        wrong = abs(entry.timestamp_s) > MAX_TIMESTAMP_S
        if entry.is_file:
            wrong = wrong or (_is_from_a_clock(entry) and entry.folder in self._copied_folders)
            with suppress(OSError):
                wrong = wrong or Path(moved_to or entry.left).stat().st_mtime == entry.timestamp_s
        return entry._replace(timestamp_s=None, time_verified=True) if wrong else entry

    @cached_property
    def _copied_folders(self) -> set[str]:
        """The folders whose times are closer together than a camera's frames can be."""
        times_s = defaultdict[str, list[float]](list)
        for entry in filter(_is_from_a_clock, self._store.summaries(unverified=True)):
            times_s[entry.folder].append(entry.timestamp_s or 0)
        return {folder for folder, each in times_s.items() if too_dense_for_frames(each)}


def may_be_file_time(entry: Entry) -> bool:
    """Whether a time that passed the checks may still be that of a file that was copied since."""
    return not entry.time_verified and entry.fields == "{}" and _is_from_a_clock(entry)


def _is_from_a_clock(entry: Entry) -> bool:
    """A file system's times have digits below a millisecond, and most labelled ones do not."""
    timestamp_s = entry.timestamp_s or 0
    return entry.is_file and round(timestamp_s, 3) != timestamp_s
