"""The list by which `depth` tells its earlier outputs in a folder from the user's own files."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from edgestereo.errors import OutputError
from edgestereo.formats.files import read_file, read_text

_NAME, _HEADING = ".edgestereo-outputs", "edgestereo outputs, version 1\n"
_MAX_LIST_MB, _MAX_OUTPUT_MB = 1000, 2000


class OutputList:
    """Holds the SHA-256 of each output, so it stays true when the folder is copied."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _NAME
        self._digests: set[str] = set()
        if self._path.exists():
            self._digests.update(read_text(self._path, _MAX_LIST_MB, OutputError).splitlines())

    def __contains__(self, path: Path) -> bool:
        return bool(self._digests) and _digest(path) in self._digests

    def add(self, paths: Iterable[Path]) -> None:
        new = {_digest(path) for path in paths} - self._digests
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_HEADING * (not self._digests) + "".join(f"{each}\n" for each in new))
        except OSError as cause:
            raise OutputError(
                f"Cannot write {self._path}: {cause.strerror}. Choose another output folder."
            ) from cause
        self._digests |= new


def _digest(path: Path) -> str:
    return hashlib.sha256(read_file(path, _MAX_OUTPUT_MB, OutputError)).hexdigest()
