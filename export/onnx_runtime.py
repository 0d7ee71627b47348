"""Loading ONNX Runtime when it is first needed, and the options that all its sessions share."""

from typing import Any

import cv2

from edgestereo.telemetry import import_without_telemetry

_FATAL_ONLY = 4


def import_onnxruntime() -> Any:
    return import_without_telemetry("onnxruntime")


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    # Errors are also raised as exceptions, and reported from those.
    options.log_severity_level = _FATAL_ONLY
    # ONNX Runtime would count the host's cores; OpenCV knows a container's and taskset's limits.
    options.intra_op_num_threads = cv2.getNumberOfCPUs()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
