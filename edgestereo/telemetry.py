"""Importing the libraries that would otherwise report their use to their vendors."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# Each library reads its variable once, as it loads. onnxslim loads ONNX Runtime.
_OPT_OUTS = {
    "onnxruntime": "ORT_DISABLE_TELEMETRY",
    "onnxslim": "ORT_DISABLE_TELEMETRY",
    "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY",
}
# OpenVINO reports nothing if it cannot import this package.
_OPENVINO_REPORTER = "openvino_telemetry"


@cache
def import_without_telemetry(name: str) -> Any:
    """Import a module with its library's telemetry off, unless the user has set the variable."""
    if (variable := _OPT_OUTS.get(name.partition(".")[0])) and not os.environ.get(variable):
        os.environ[variable] = "1"
    with import_blocked(_OPENVINO_REPORTER):
        return importlib.import_module(name)


@contextmanager
def import_blocked(name: str) -> Iterator[None]:
    """Make a package look absent inside the block, unless it is already loaded."""
    blocked = sys.modules.setdefault(name, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if blocked:
            sys.modules.pop(name, None)
