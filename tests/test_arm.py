"""The package on aarch64: Debian's Python and PyPI's wheels for it, under qemu."""

import json
import os
import shutil

import pytest

from tests.install_support import copy_tree, installed_command, outside_the_checkout, uv
from tests.support import run

pytestmark = pytest.mark.slow
_ORIN_CORE = """\
processor\t: {}
Features\t: fp asimd
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd42
CPU revision\t: 1

"""


@pytest.fixture
def arm_python(tmp_path):
    """A program that runs as an aarch64 Python does, with no change to this machine's packages."""
    for program in ("apt-get", "qemu-aarch64-static", "aarch64-linux-gnu-g++"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    root, state = tmp_path / "root", tmp_path / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::Cache": state}
    settings |= {"Dir::State": state, "Dir::State::status": state / "status"}
    apt = "apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
    for package in state.glob("archives/*.deb"):
        run("dpkg-deb", "--extract", package, root)
    # qemu looks for a file under the root first. ONNX Runtime crashes on reading an x86 cpuinfo.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(map(_ORIN_CORE.format, range(os.cpu_count()))))
    # A script in the binary's place lets Python start itself again, as an installer has it do.
    python = (root / "usr/bin/python3").resolve()
    binary = python.rename(root / "python")
    python.write_text(f'#!/bin/sh\nexec qemu-aarch64-static -L {root} -0 "$0" {binary} "$@"\n')
    python.chmod(0o755)
    return python


def test_it_installs_and_runs_depth_and_doctor(arm_python, tmp_path):
    venv, settings = tmp_path / "venv", outside_the_checkout()
    uv("venv", "--python", arm_python, venv, env=settings)
    uv("pip", "install", "--python", venv, copy_tree(tmp_path / "clone"), env=settings)
    report = json.loads(installed_command(venv, tmp_path)("doctor", "--json"))
    assert report["machine"]["system"] == "Linux aarch64"
    available = [each["name"] for each in report["backends"] if each["available"]]
    assert (available, report["problems"]) == (["native", "onnxruntime"], [])
