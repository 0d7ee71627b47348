"""Faults of an installation that no single back end would report."""

from edgestereo.runtime import gpu
from edgestereo.runtime.machine import Machine, installed_version

# Wheels that unpack into one folder, so that each overwrites the other.
_TWINS = (
    ("onnxruntime-gpu", "onnxruntime", "onnxruntime-openvino", "onnxruntime-directml"),
    (
        "opencv-python-headless",
        "opencv-python",
        "opencv-contrib-python",
        "opencv-contrib-python-headless",
    ),
)


def find_problems(machine: Machine) -> list[str]:
    problems = []
    for twins in _TWINS:
        if len(present := [name for name in twins if installed_version(name)]) > 1:
            problems.append(
                f"{' and '.join(present)} overwrite each other's files. "
                f"Run: pip uninstall {' '.join(present)} && pip install {present[0]}"
            )
    if machine.jetpack and not machine.gstreamer:
        problems.append(
            "This OpenCV has no GStreamer, which CSI cameras need. Uninstall the OpenCV wheel, "
            "and use JetPack's in a venv made with --system-site-packages."
        )
    if machine.jetpack and machine.jetpack[0] in "45":
        problems.append("This JetPack's TensorRT is too old. Upgrade to JetPack 6.1 or later.")
    if machine.gpu is None and gpu.has_nvidia_hardware():
        problems.append(f"An NVIDIA GPU is present but out of reach. {gpu.NO_GPU_REMEDY}")
    return problems
