"""Throw-away environments, and the commands of the docs."""

import json
import os
import re
import shutil
import sys

import numpy as np
import pytest

from edgestereo.runtime.gpu import has_nvidia_hardware
from tests.support import ROOT, run, save_pair


def uv(*arguments, **options):
    """For where pip is not under test: it links the files of a wheel that it has seen before."""
    return run(sys.executable, "-m", "uv", "--quiet", "--no-config", *arguments, **options)


def copy_tree(folder):
    """Copy what a clone would hold if the working tree were committed."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def outside_the_checkout(**settings):
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | settings


def installed_command(venv, folder, backend="native"):
    """Check that the environment's `edgestereo` measures a wall, and return a way to run it."""

    def edgestereo(*arguments):
        return run(venv / "bin/edgestereo", *arguments, cwd=folder, env=outside_the_checkout())

    assert not [*venv.glob("lib/*/site-packages/torch")]
    rig = "--focal-px", 500, "--baseline-m", 0.1
    report = edgestereo("depth", *save_pair(folder), *rig, "-o", "out", "--format", "npy", "--json")
    assert json.loads(report)["backend"] == backend or has_nvidia_hardware()
    assert np.nanmedian(np.load(folder / "out/depth.npy")) == pytest.approx(5, rel=0.025)
    return edgestereo


def documented_lines():
    """Return the shell lines under each heading of docs/jetson.md, in order and uncommented."""
    _, *parts = re.split(r"(?m)^##+ (.+)\n", (ROOT / "docs/jetson.md").read_text())
    sections = {}
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        code = "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).replace("\\\n", "")
        sections[heading] = [re.sub(r"\s+# .*", "", line) for line in code.splitlines()]
    return sections


def compose_service(file, **settings):
    """Return the one service of a compose file, as Compose resolves it with these variables."""
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = "docker-compose", "-f", file, "config", "--format", "json"
    (service,) = json.loads(run(*command, env=os.environ | settings))["services"].values()
    return service
