"""Validated JSON and TOML records, which are frozen and refuse unknown keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from edgestereo.errors import EdgeStereoError, InputError, ModelError

MAX_NESTING = 32
_PROBLEMS_SHOWN = 4


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


AnyRecord = TypeVar("AnyRecord", bound=Record)


def plain_key(key: object) -> str:
    """Return a key in lower case without punctuation, so that different spellings match."""
    return re.sub(r"[\W_]", "", str(key)).lower()


def is_too_deep(content: object) -> bool:
    """Whether lists and dicts nest over `MAX_NESTING` levels. Later code may recurse on them."""
    level = [content]
    for _ in range(MAX_NESTING):
        level = [
            child
            for each in level
            if isinstance(each, list | dict)
            for child in (each.values() if isinstance(each, dict) else each)
            if isinstance(child, list | dict)
        ]
    return bool(level)


def describe_problems(error: ValidationError) -> str:
    """Summarise a validation error in one line that names the invalid keys."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        reason = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        reason = reason.removeprefix("Value error, ")
        problems.append(f"{key}: {reason}" if key else reason)
    more = len(problems) - _PROBLEMS_SHOWN
    return "; ".join(problems[:_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def parse_typed(kind: type[AnyRecord], typed: Mapping[str, Any], subject: str) -> AnyRecord:
    """Validate settings that a user typed. Raise InputError, naming `subject`."""
    try:
        return kind.model_validate(typed)
    except ValidationError as cause:
        raise InputError(f"Correct {subject}: {describe_problems(cause)}.") from cause


def parse_stored(
    kind: type[AnyRecord],
    stored: str | bytes | Mapping[str, Any],
    path: Path,
    error: type[EdgeStereoError] = ModelError,
) -> AnyRecord:
    """Validate versioned JSON read from `path`. Raise `error` if it is damaged or too new."""
    try:
        if isinstance(stored, Mapping):
            return kind.model_validate(stored)
        return kind.model_validate_json(stored)
    except ValidationError as cause:
        if any(each["loc"][-1:] == ("format_version",) for each in cause.errors()):
            raise error(
                f"{path} has a format version that this release does not know. Upgrade edgestereo."
            ) from cause
        raise error(
            f"{path} is damaged, or is another kind of file ({describe_problems(cause)}). "
            "Check the path, or copy it again."
        ) from cause
