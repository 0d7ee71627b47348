"""The `best.json` format: an architecture without weights, from `search` or `tune-iters`."""

from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from edgestereo.errors import InputError
from edgestereo.formats.files import read_text
from edgestereo.formats.records import Record, parse_stored
from edgestereo.network.spec import ArchitectureSpec, Iterations

_MAX_FILE_MB = 1


class ArchitectureFile(Record):
    format_version: Literal[1] = 1
    found_by: dict[str, JsonValue] = {}  # noqa: RUF012
    training_iterations: tuple[Iterations, ...] | None = None
    architecture: ArchitectureSpec

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_none=True).encode() + b"\n"


def read_architecture_file(path: Path) -> ArchitectureFile:
    return parse_stored(ArchitectureFile, read_text(path, _MAX_FILE_MB), path, InputError)
