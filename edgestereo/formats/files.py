"""Size-limited file reads and atomic writes."""

import io
import os
import sys
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from edgestereo.errors import EdgeStereoError, InputError, OutputError

MAX_MODEL_MB = 2000
_UNFINISHED_SUFFIX = ".unfinished"
_OPEN_FILES = Path("/proc/self/fd")


def read_file(path: Path, limit_mb: int, error: type[EdgeStereoError] = InputError) -> bytes:
    """Return a file's bytes. Raise `error` if it is unreadable, empty or over the limit."""
    limit = limit_mb * 10**6
    try:
        length = path.stat().st_size
        with path.open("rb") as file:
            # A pipe states no length, so it is read up to one byte past the limit.
            content = file.read(length or limit + 1) if length <= limit else b""
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}. Check the path.") from cause
    except MemoryError as cause:
        raise error(f"There is not enough memory to read {path}. Check the path.") from cause
    if max(length, len(content)) > limit:
        raise error(f"{path} is over the limit of {limit_mb} MB. Check that it is the right file.")
    if not content:
        raise error(f"{path} is empty. Copy or save it again.")
    return content


def read_text(path: Path, limit_mb: int, error: type[EdgeStereoError] = InputError) -> str:
    return decode_text(read_file(path, limit_mb, error), path, error)


def decode_text(content: bytes, path: Path, error: type[EdgeStereoError] = InputError) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as cause:
        raise error(f"{path} is not UTF-8 text. Check the path, or save it as UTF-8.") from cause


def write_atomically(contents: Mapping[Path, bytes | Iterable[bytes]]) -> None:
    """Write files so that none takes its name until all are on disk. Raise OutputError.

    A content may come in parts, which are made as they are written.

    On Linux the content is staged in unnamed files, which vanish if the process is killed. Where
    the file system has none, a killed writer's files are deleted by the next writer in that folder.
    """
    try:
        with ExitStack() as cleanup:
            staged = {}
            for path, content in contents.items():
                target = Path(os.path.realpath(path))
                if target.exists() and not target.is_file():
                    raise OutputError(f"{path} is not a plain file. Choose another output name.")
                target.parent.mkdir(parents=True, exist_ok=True)
                _remove_unfinished_once(target.parent)
                temporary = target.with_name(f".{uuid.uuid4().hex}{_UNFINISHED_SUFFIX}")
                cleanup.callback(temporary.unlink, missing_ok=True)
                file = cleanup.enter_context(_open_unnamed(target.parent) or _open_named(temporary))
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
                staged[target] = file, temporary
            for path, (file, temporary) in staged.items():
                _commit(file, temporary, path)
    except OSError as cause:
        raise OutputError(
            f"Cannot write {path}: {cause.strerror}. Choose a writable folder with free space."
        ) from cause


def _open_unnamed(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return _locked(os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb"))
    return None


def _open_named(path: Path) -> BinaryIO:
    while True:
        file = _locked(path.open("xb"))
        # Another process may have deleted it as unfinished just before it was locked.
        if path.exists():
            return file
        file.close()


def _locked(file: BinaryIO) -> BinaryIO:
    """Mark a file as in use, for `remove_unfinished`. The lock ends when the process does."""
    with suppress(OSError):
        _lock(file)
    return file


def _lock(file: BinaryIO, *, wait: bool = True) -> None:
    # Windows has no flock, and itself refuses to delete a file that is open.
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _commit(file: BinaryIO, temporary: Path, target: Path) -> None:
    if not temporary.exists():
        # `src_dir_fd` is unused, but makes Python call linkat, which follows the link in /proc.
        source, descriptor = _OPEN_FILES / str(file.fileno()), file.fileno()
        with suppress(FileExistsError):
            os.link(source, target, src_dir_fd=descriptor)
            return
        os.link(source, temporary, src_dir_fd=descriptor)
    if sys.platform == "win32":
        file.close()
    temporary.replace(target)


def check_writable(path: Path) -> None:
    """Raise OutputError if `path` cannot be written. Call it before a long job."""
    target = Path(os.path.realpath(path))
    folder = next(parent for parent in [*target.parents, target] if parent.exists())
    if target.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(
            f"Cannot write {path}, as {folder} is not a writable folder. Choose another."
        )


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    real_inputs = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        if os.path.realpath(path) in real_inputs:
            raise OutputError(f"{path} is one of the inputs. Choose another output name.")


def remove_unfinished(folder: Path) -> None:
    """Delete the temporary files of killed writers. Those of running writers are locked."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}{_UNFINISHED_SUFFIX}"):
        with suppress(OSError), path.open("r+b") as file:
            _lock(file, wait=False)
            path.unlink()


# A recording's folder can hold 100,000 files, too many to list for every frame.
_remove_unfinished_once = lru_cache(maxsize=64)(remove_unfinished)
