"""Size-limited file reads and atomic writes."""

import io
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edgestereo.errors import EdgeStereoError, InputError, OutputError

MAX_MODEL_MB = 2000
_UNFINISHED_SUFFIX = ".unfinished"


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


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write to temporary files, then rename them once all are on disk. Raise OutputError."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = Path(os.path.realpath(path))
            if target.exists() and not target.is_file():
                raise OutputError(f"{path} is not a plain file. Choose another output name.")
            target.parent.mkdir(parents=True, exist_ok=True)
            staged[target] = target.with_name(f".{uuid.uuid4().hex}{_UNFINISHED_SUFFIX}")
            with staged[target].open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, unfinished in staged.items():
            unfinished.replace(path)
    except OSError as cause:
        raise OutputError(
            f"Cannot write {path}: {cause.strerror}. Choose a writable folder with free space."
        ) from cause
    finally:
        for unfinished in staged.values():
            with suppress(OSError):
                unfinished.unlink()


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


def remove_unfinished(folder: Path) -> None:
    """Delete a killed writer's temporary files. No other process may be writing to `folder`."""
    for unfinished in folder.glob(f".*{_UNFINISHED_SUFFIX}"):
        unfinished.unlink()
