"""Fast stereo depth for edge devices. The names in `__all__` are the public interface."""

from edgestereo.errors import (
    BackendError,
    CalibrationError,
    EdgeStereoError,
    InputError,
    ModelError,
    OutputError,
)
from edgestereo.geometry.calibration.loading import load_rig
from edgestereo.geometry.rig import Rig
from edgestereo.retrieval.index import Match, PlaceIndex
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.live.stream import DepthStream
from edgestereo.runtime.result import DepthFrame, DepthResult, DeviceResult
from edgestereo.version import VERSION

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
