"""Reading TOML settings files."""

import re
import sys
from pathlib import Path
from typing import Any

from edgestereo.errors import InputError
from edgestereo.formats.files import read_text
from edgestereo.formats.records import MAX_NESTING, is_too_deep

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_SETTINGS_MB = 1
# The parser's time and memory grow with the square of a dotted key's length.
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_NESTING}}}")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Raise InputError if it is unreadable, invalid or over a limit."""
    text = read_text(path, _MAX_SETTINGS_MB)
    try:
        content = None if _LONG_KEY.search(text) else dict(tomllib.loads(text))
    except RecursionError:
        content = None
    except ValueError as cause:
        raise InputError(f"{path} is not valid TOML: {cause}. Correct that line.") from cause
    if content is None or is_too_deep(content):
        raise InputError(
            f"{path} is nested over the limit of {MAX_NESTING} levels. Check that it is the right "
            "file."
        )
    return content
