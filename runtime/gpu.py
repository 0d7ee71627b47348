"""Querying NVIDIA's driver about the first GPU, through ctypes alone."""

import ctypes
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from edgestereo.errors import BackendError

NO_GPU_REMEDY = (
    "Install its driver and check CUDA_VISIBLE_DEVICES; start a container with --gpus all, "
    "or with --runtime nvidia on a Jetson."
)
TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_DRIVER_GPUS = Path("/proc/driver/nvidia/gpus")
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of cuda.h's CUdevice_attribute


class Gpu(NamedTuple):
    name: str
    compute_capability: str
    cuda_driver: str  # the newest CUDA that the driver supports
    pci_bus_id: str


@cache
def find_gpu() -> Gpu | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.pointer(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.pointer(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.pointer(minor), _CAPABILITY_MINOR, device)
        or driver.cuDriverGetVersion(ctypes.pointer(version))
    )
    if failed:
        return None
    driver.cuDeviceGetPCIBusId(bus, len(bus), device)
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return Gpu(name.value.decode(), f"{major.value}.{minor.value}", cuda, bus.value.decode())


def has_nvidia_hardware() -> bool:
    """Return whether there is a GPU, even an unusable one, as in a container without --gpus."""
    return find_gpu() is not None or _DRIVER_GPUS.exists() or TEGRA_RELEASE.exists()


def require_gpu() -> Gpu:
    if gpu := find_gpu():
        return gpu
    raise BackendError(f"No usable NVIDIA GPU was found. {NO_GPU_REMEDY}")
