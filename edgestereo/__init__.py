"""Fast stereo depth for edge devices. The names in `__all__` are the public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from edgestereo.errors import (
    BackendError,
    CalibrationError,
    EdgeStereoError,
    InputError,
    ModelError,
    OutputError,
)
from edgestereo.version import VERSION

if TYPE_CHECKING:
    from edgestereo.geometry.calibration.loading import load_rig
    from edgestereo.geometry.rig import Rig
    from edgestereo.retrieval.index import Match, PlaceIndex
    from edgestereo.runtime.estimator import DepthEstimator
    from edgestereo.runtime.pipeline import DepthStream
    from edgestereo.runtime.result import DepthFrame, DepthResult, DeviceResult

__version__ = VERSION
__all__ = [
    "BackendError",
    "CalibrationError",
    "DepthEstimator",
    "DepthFrame",
    "DepthResult",
    "DepthStream",
    "DeviceResult",
    "EdgeStereoError",
    "InputError",
    "Match",
    "ModelError",
    "OutputError",
    "PlaceIndex",
    "Rig",
    "load_rig",
]
# Loaded on first use, so that the command starts, and hears Ctrl-C, before the heavy imports.
_HOMES = {
    "load_rig": "geometry.calibration.loading",
    "Rig": "geometry.rig",
    "DepthEstimator": "runtime.estimator",
    "DepthStream": "runtime.pipeline",
    **dict.fromkeys(("Match", "PlaceIndex"), "retrieval.index"),
    **dict.fromkeys(("DepthFrame", "DepthResult", "DeviceResult"), "runtime.result"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgestereo' has no attribute {name!r}")
        return getattr(importlib.import_module(f"edgestereo.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
