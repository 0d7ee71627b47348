"""Facts about this machine and its packages."""

import platform
import re
from importlib import metadata

import cv2

from edgestereo.formats.records import Record
from edgestereo.runtime import gpu
from edgestereo.version import VERSION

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
_JETPACK_BY_L4T = {"32": "4", "35": "5", "36": "6", "38": "7", "39": "7"}


class Machine(Record):
    edgestereo: str
    system: str
    python: str
    cores: int
    gpu: str | None
    compute_capability: str | None
    cuda_driver: str | None
    jetpack: str | None
    opencv: str
    gstreamer: bool


def describe_machine() -> Machine:
    found = gpu.find_gpu()
    return Machine(
        edgestereo=VERSION,
        system=f"{platform.system()} {platform.machine()}",
        python=platform.python_version(),
        cores=cv2.getNumberOfCPUs(),
        gpu=found.name if found else None,
        compute_capability=found.compute_capability if found else None,
        cuda_driver=found.cuda_driver if found else None,
        jetpack=_jetpack(),
        opencv=cv2.__version__,
        gstreamer=cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER),
    )


def _jetpack() -> str | None:
    try:
        release = gpu.TEGRA_RELEASE.read_text(errors="replace")
    except OSError:
        return None
    match = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", release)
    if match is None:
        return "unknown"
    return f"{_JETPACK_BY_L4T.get(match[1], 'unknown')} (L4T {match[1]}.{match[2]})"


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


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
