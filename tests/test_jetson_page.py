"""The steps of docs/jetson.md, in order. tests/test_install.py runs the lines of its install."""

import json
import os
import re
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgestereo import Rig
from edgestereo.bench.mjpeg import MjpegCamera
from edgestereo.geometry.calibration.opencv import encode_rig
from tests.install_support import compose_service, documented_lines
from tests.live_support import fetch, health, running, served_url, wait_for, wall_frames
from tests.support import ROOT, run, save_labelled_pairs, save_pair

pytestmark = pytest.mark.slow
_REPLACED = {
    "--minutes 30": "--steps 1",
    "1280x720": "192x96",
    "--duration 60": "--duration 0",
    "scp ": "cp ",
    "orin:": "../orin/",
}
_SIMULATED_GPU = """
import pytest
from tests import fake_device

fake_device.install(pytest.MonkeyPatch())
"""


class Computer:
    """Runs lines of the page in a folder, where `edgestereo` is this checkout's."""

    def __init__(self, folder, start_up=""):
        self.folder, programs = folder, folder / ".programs"
        programs.mkdir(parents=True)
        (programs / "edgestereo").write_text(f'#!/bin/sh\nexec {sys.executable} -m edgestereo "$@"')
        (programs / "edgestereo").chmod(0o755)
        (programs / "sitecustomize.py").write_text(start_up)
        path = f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.settings = os.environ | {"PATH": path, "PYTHONPATH": f"{programs}:{ROOT}"}

    def __call__(self, *lines):
        script = "\n".join(lines)
        for written, used in _REPLACED.items():
            script = script.replace(written, used)
        return run("bash", "-ec", script, cwd=self.folder, env=self.settings)


def test_from_checkpoint_to_service(tmp_path):
    steps = {heading: lines for heading, lines in documented_lines().items() if lines}
    desk, board = (
        Computer(tmp_path / "desk"),
        Computer(tmp_path / "orin/edgestereo", _SIMULATED_GPU),
    )
    own_settings = shutil.ignore_patterns(".env", "live.env")
    shutil.copytree(ROOT / "docker", board.folder / "docker", symlinks=True, ignore=own_settings)
    save_labelled_pairs(desk.folder / "my_pairs", 2)
    save_labelled_pairs(desk.folder / "held_out", 1)
    save_pair(desk.folder)
    rig = Rig(focal_px=500, baseline_m=0.1).for_frame((192, 96))
    (desk.folder / "rig.yaml").write_bytes(encode_rig(rig, ".yaml"))

    desk(*steps.pop("Train or bring a checkpoint"), *steps.pop("Export"), *steps.pop("Copy"))
    assert "Parity error" in board(*steps.pop("Build the engine"))
    assert 0 < float(board(*steps.pop("Check its parity on your pair")).split()[-1]) < 0.1
    board(*steps.pop("Benchmark"))
    rows = json.loads((board.folder / "orin.json").read_text())["rows"]
    assert [row["case"]["model"] for row in rows if row["figures"]].count("mine.engine") == 1
    *configure, up, curl = steps.pop("Start the container")
    board(*configure)
    check_service(board, up, curl, tmp_path / "log")
    assert list(steps) == ["Choose the power mode", "Install on the board", "Running the service"]


def check_service(board, up, curl, log):
    """Run what Compose would, with its variables, but on a simulated camera and a free port."""
    service = compose_service(board.folder / re.match(r"docker compose -f (\S+) up ", up)[1])
    (config,) = (each["source"] for each in service["volumes"] if each["target"] == "/config")
    given = {k: v.replace("/config/", f"{config}/") for k, v in service["environment"].items()}
    documented_url = "http://{EDGESTEREO_HOST}:{EDGESTEREO_PORT}/".format(**given)
    assert curl == f"curl {documented_url}health"
    settings = board.settings | given | {"EDGESTEREO_PORT": "0"}
    with closing(MjpegCamera(wall_frames(), fps=10)) as camera:
        command = [each.replace("/dev/video0", camera.url) for each in service["command"]]
        with running(*command, log=log, env=settings):
            url = served_url(log)
            wait_for(lambda: health(url)["healthy"], patience_s=300)
            assert '"healthy":true' in board(f"no_proxy='*' {curl.replace(documented_url, url)}")
            found = json.loads(fetch(f"{url}distance?x=0.6&y=0.5")[1])
    assert found["depth_m"] == pytest.approx(5, rel=0.05)
    assert "on tensorrt" in log.read_text()
