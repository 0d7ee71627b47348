"""Reading a user's file, and writing files whole or not at all."""

import io
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from edgestereo.errors import EdgeStereoError, InputError, OutputError

MAX_MODEL_MB = 2000
_UNFINISHED_SUFFIX = ".unfinished"


def read_file(path: Path, limit_mb: int, error: type[EdgeStereoError] = InputError) -> bytes:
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
    """No file takes its name until all of them are on the disk."""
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
    """Before a long job, so that a slip in the output's name does not cost its result."""
    target = Path(os.path.realpath(path))
    folder = next(parent for parent in [*target.parents, target] if parent.exists())
    if target.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(
            f"Cannot write {path}, as {folder} is no writable folder. Choose another."
        )


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    real_inputs = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        if os.path.realpath(path) in real_inputs:
            raise OutputError(f"{path} is one of the inputs. Choose another output name.")


def remove_unfinished(folder: Path) -> None:
    """Clear what a killed writer left in a folder that no other process is writing to."""
    for unfinished in folder.glob(f".*{_UNFINISHED_SUFFIX}"):
        unfinished.unlink()
