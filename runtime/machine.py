"""Describing this machine's hardware and packages."""

import platform
import re
from importlib import metadata
from pathlib import Path

import cv2

from edgestereo.formats.records import Record
from edgestereo.runtime import gpu
from edgestereo.version import VERSION

_CPU_INFO, _BOARD = Path("/proc/cpuinfo"), Path("/proc/device-tree/model")
_VECTOR_FEATURES = (
    *("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16"),
    *("asimd", "asimdhp", "asimddp", "bf16", "i8mm", "sve"),
)
_JETPACK_BY_L4T = {"32": "4", "35": "5", "36": "6", "38": "7", "39": "7"}


class Machine(Record):
    edgestereo: str
    system: str
    python: str
    cpu: str
    cpu_features: tuple[str, ...]
    cores: int
    gpu: str | None
    compute_capability: str | None
    cuda_driver: str | None
    board: str | None
    jetpack: str | None
    opencv: str
    gstreamer: bool


def describe_machine() -> Machine:
    found, (cpu, features) = gpu.find_gpu(), _cpu()
    return Machine(
        edgestereo=VERSION,
        system=f"{platform.system()} {platform.machine()}",
        python=platform.python_version(),
        cpu=cpu,
        cpu_features=features,
        cores=cv2.getNumberOfCPUs(),
        gpu=found.name if found else None,
        compute_capability=found.compute_capability if found else None,
        cuda_driver=found.cuda_driver if found else None,
        board=read_system_file(_BOARD),
        jetpack=jetpack(),
        opencv=cv2.__version__,
        gstreamer=cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER),
    )


def read_system_file(path: Path) -> str | None:
    """Return the file's text, or None if it is missing or its device is powered down."""
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    except OSError:
        return None


def _cpu() -> tuple[str, tuple[str, ...]]:
    lines = (line.partition(":") for line in (read_system_file(_CPU_INFO) or "").splitlines())
    facts = {key.strip().lower(): value.strip() for key, _, value in lines}
    name = facts.get("model name") or platform.processor() or platform.machine()
    # A virtual machine often gives only the brand.
    if "cpu family" in facts and not re.search(r"\d", name):
        name += f" (family {facts['cpu family']}, model {facts.get('model')})"
    flags = (facts.get("flags") or facts.get("features", "")).split()
    return name, tuple(each for each in _VECTOR_FEATURES if each in flags)


def jetpack() -> str | None:
    if (release := read_system_file(gpu.TEGRA_RELEASE)) is None:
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
