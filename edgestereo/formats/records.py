"""The base of everything that is stored as JSON or TOML: frozen, and strict about its keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from edgestereo.errors import ModelError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


AnyRecord = TypeVar("AnyRecord", bound=Record)


def describe_problems(error: ValidationError) -> str:
    """One line that names each wrong key."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        reason = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        reason = reason.removeprefix("Value error, ")
        problems.append(f"{key}: {reason}" if key else reason)
    return "; ".join(problems)


def parse_stored(
    kind: type[AnyRecord], stored: str | bytes | Mapping[str, Any], path: Path
) -> AnyRecord:
    """Read the versioned JSON that describes the model in `path`."""
    try:
        if isinstance(stored, Mapping):
            return kind.model_validate(stored)
        return kind.model_validate_json(stored)
    except ValidationError as cause:
        if any(problem["loc"] == ("format_version",) for problem in cause.errors()):
            raise ModelError(
                f"{path} has a format version that this release does not know. Upgrade edgestereo."
            ) from cause
        raise ModelError(
            f"The description in {path} is damaged ({describe_problems(cause)}). Copy it again."
        ) from cause
