"""Writes docker/locks from pyproject.toml: `make locks`.

They are resolved for the oldest Python of any image, and for NumPy 1, against which JetPack's
OpenCV and ROS 2's messages are built. All images take the CPU build of ONNX Runtime.
"""

import subprocess
import sys
from pathlib import Path

import tomllib
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
_JETSON = {"platform_machine": "aarch64", "platform_release": "tegra", "python_version": "3.10"}
# Before 1.27 it can abort on an Orin with cores offline, but Python 3.10 has no later one.
_ONNX_RUNTIMES = [
    "onnxruntime<1.24; python_version < '3.11'",
    "onnxruntime>=1.27; python_version >= '3.11'",
]


def needed() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    stated = map(Requirement, project["dependencies"])
    return [f"{r.name}{r.specifier}" for r in stated if not r.marker or r.marker.evaluate(_JETSON)]


def lock(name: str, wanted: list[str], *options: str) -> None:
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--generate-hashes"]
    command += ["--no-header", "--no-annotate", "--python-version", "3.10", *options]
    if "--universal" not in options:
        command += ["--python-platform", "aarch64-manylinux_2_35"]
    pins = subprocess.check_output(command, input="\n".join(wanted), text=True, cwd=ROOT)
    (ROOT / f"docker/locks/{name}.txt").write_text(pins)


def main() -> None:
    wheels = "--only-binary", ":all:"
    lock("tools", ["pip", "setuptools"], *wheels)
    lock("runtime", needed(), *wheels, "--no-emit-package", "onnxruntime")
    lock("onnxruntime", _ONNX_RUNTIMES, *wheels, "--universal", "--no-deps")
    lock("opencv", ["opencv-python-headless", "numpy<2"], *wheels, "--no-emit-package", "numpy")
    lock("pycuda", ["pycuda==2026.1"], "--no-deps")
    shared = "--constraints", "docker/locks/runtime.txt"
    for major in (12, 13):
        wanted = [f"cuda-bindings=={major}.*", "mako", "pytools"]
        lock(f"cuda{major}", wanted, *wheels, *shared)


if __name__ == "__main__":
    main()
