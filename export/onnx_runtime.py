"""Loading ONNX Runtime when it is first needed, and the options that all its sessions share."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2

from edgestereo.errors import BackendError
from edgestereo.telemetry import import_without_telemetry

_FATAL_ONLY = 4
_CPUS = Path("/sys/devices/system/cpu")
_WHEELS = ("onnxruntime", "onnxruntime-gpu")


def find_import_problem() -> str | None:
    """Return why ONNX Runtime must not be imported on this machine, or None.

    On Arm, versions before 1.27 can abort the process as they load if any core is offline, as
    some are in several power modes of a Jetson Orin.
    """
    if platform.machine() != "aarch64" or not (_CPUS / "present").exists():
        return None
    online, present = ((_CPUS / name).read_text().strip() for name in ("online", "present"))
    versions = [each.version for name in _WHEELS for each in metadata.distributions(name=name)]
    old = [each for each in versions if tuple(map(int, each.split(".")[:2])) < (1, 27)]
    if online == present or not old:
        return None
    return (
        f"ONNX Runtime {old[0]} can crash while CPU cores are offline: {online} of {present} are "
        "on. Choose a power mode with every core (sudo nvpmodel -m N), or use the tensorrt or "
        "native back end. Version 1.27, for Python 3.11 and later, has no such fault."
    )


def import_onnxruntime() -> Any:
    if problem := find_import_problem():
        raise BackendError(problem)
    return import_without_telemetry("onnxruntime")


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    # Errors are also raised as exceptions, and reported from those.
    options.log_severity_level = _FATAL_ONLY
    # ONNX Runtime would count the host's cores; OpenCV knows a container's and taskset's limits.
    options.intra_op_num_threads = cv2.getNumberOfCPUs()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
