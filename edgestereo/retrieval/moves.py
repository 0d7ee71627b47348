"""Telling which indexed files were moved or deleted, and which are only out of reach."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from edgestereo.retrieval.entries import Entry


def is_gone(path: str) -> bool:
    """Whether a file is known not to exist. A broken link or a denied folder is not that."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def holds_files(folder: str) -> bool:
    """False for a folder that is missing or empty, as that of an unmounted drive is."""
    with suppress(OSError), os.scandir(folder) as names:
        return any(names)
    return False


class MoveFinder:
    """Pairs new files with the entries that have their pixels, and whose own files are gone."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_digest = defaultdict[str, list[Entry]](list)
        self._folder_sizes = Counter[str]()
        self._orphans: dict[str, list[Entry]] = {}
        for entry in entries:
            if entry.is_file:
                self._by_digest[entry.digest].append(entry)
                self._folder_sizes[entry.folder] += 1

    def orphans(self, digest: str) -> list[Entry]:
        if digest not in self._orphans:
            self._orphans[digest] = [each for each in self._by_digest[digest] if is_gone(each.left)]
        return self._orphans[digest]

    def assign(self, digests: Mapping[str, str], folder_size: int) -> dict[str, str]:
        """Map left files of one new folder, given with their digests, to their former names.

        A folder that is out of reach has moved only if most of it, or most of the new folder,
        agrees. Two drives that both start with a black frame are different drives.
        """
        # A still scene repeats its pixels, so the same file name is preferred.
        unused = {digest: self.orphans(digest)[::-1] for digest in set(digests.values())}
        by_name = {(d, Path(old.left).name): old for d in unused for old in unused[d]}
        sources = {new: by_name.get((digest, Path(new).name)) for new, digest in digests.items()}
        taken = set(sources.values())
        unused = {d: [old for old in unused[d] if old not in taken] for d in unused}
        moves = {
            new: old or unused[digests[new]].pop()
            for new, old in sources.items()
            if old or unused[digests[new]]
        }
        accepted = {
            folder
            for folder, count in Counter(old.folder for old in moves.values()).items()
            if 2 * count > min(self._folder_sizes[folder], folder_size) or holds_files(folder)
        }
        used = {old for old in moves.values() if old.folder in accepted}
        for digest in unused:
            self._orphans[digest] = [old for old in self._orphans[digest] if old not in used]
        return {new: old.left for new, old in moves.items() if old in used}
