"""Reading TOML settings files."""

import sys
from pathlib import Path
from typing import Any

from edgestereo.errors import InputError
from edgestereo.formats.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_SETTINGS_MB = 1


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return dict(tomllib.loads(read_text(path, _MAX_SETTINGS_MB)))
    except tomllib.TOMLDecodeError as cause:
        raise InputError(f"{path} is not valid TOML: {cause}. Correct that line.") from cause
