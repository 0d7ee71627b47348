"""The images' own steps, built by buildah on a Debian stand-in for each base."""

import json
import os
import re
import runpy
import shutil
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from edgestereo.bench.mjpeg import MjpegCamera
from edgestereo.formats.images import read_image
from tests.live_support import RIG, running, save_video, served_url, wait_for, wall_frames
from tests.support import ROOT, run

DOCKER = ROOT / "docker"
JETPACK_6 = "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64\n"


def pins(name):
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", (DOCKER / f"locks/{name}.txt").read_text()))


def test_the_locks_hold_the_projects_dependencies_and_no_gpu_twin():
    locked = pins("runtime")
    for requirement in map(Requirement, runpy.run_path(DOCKER / "lock.py")["needed"]()):
        assert locked[requirement.name] in requirement.specifier, "run `make locks`"
    assert not {"torch", "onnxruntime-gpu", "opencv-python-headless"} & locked.keys()


def test_hadolint_passes():
    run(Path(sys.executable).with_name("hadolint"), *DOCKER.glob("*.Dockerfile"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["usb", "csi", "bench"])
def test_a_compose_file_is_valid_and_keeps_to_the_host(name):
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    printed = run(
        "docker-compose", "-f", DOCKER / f"compose.{name}.yaml", "config", "--format", "json"
    )
    (service,) = json.loads(printed)["services"].values()
    assert (service["runtime"], service.get("privileged")) == ("nvidia", None)
    assert (Path(service["build"]["context"]) / service["build"]["dockerfile"]).is_file()
    assert "/cache" in [each["target"] for each in service["volumes"]]
    if name != "bench":
        assert [each["host_ip"] for each in service["ports"]] == ["127.0.0.1"]
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]["test"][-1].endswith("health.py")


def test_the_health_check_fails_when_frames_stop(tmp_path):
    def passes():
        command, settings = [sys.executable, DOCKER / "health.py"], {"EDGESTEREO_PORT": port}
        return subprocess.run(command, env=settings, capture_output=True).returncode == 0

    camera, log = MjpegCamera(wall_frames(), fps=20), tmp_path / "log"
    with running("live", camera.url, "--model", "zero-rt", "--serve", "--port", 0, log=log):
        with closing(camera):
            port = re.findall(r"\d+", served_url(log))[-1]
            wait_for(passes)
        wait_for(lambda: not passes())
    assert not passes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "locks"), [("3.10", "runtime cuda12"), ("3.12", "runtime opencv cuda13")]
)
def test_every_pin_of_a_jetson_image_has_an_aarch64_wheel(python, locks, tmp_path):
    # Ubuntu 22.04 has glibc 2.35.
    platforms = ["manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 36))]
    options = [f"--platform={each}" for each in platforms]
    options += [f"--requirement={DOCKER}/locks/{name}.txt" for name in locks.split()]
    options += ["--python-version", python, "--only-binary", ":all:", "--no-deps"]
    run(sys.executable, "-m", "pip", "download", "--quiet", "--dest", tmp_path, *options)
    assert len(list(tmp_path.glob("*.whl"))) == len({p for n in locks.split() for p in pins(n)})


class Builder:
    def __init__(self, folder):
        self.folder = folder
        self._command = ["env", "BUILDAH_ISOLATION=chroot", "buildah", "--storage-driver", "vfs"]
        self._command += ["--root", folder / "store", "--runroot", folder / "run"]

    def __call__(self, *arguments):
        return run(*self._command, *arguments).strip()

    def make_base(self, name, parent, files):
        container = self("from", "--pull-never", parent)
        self("add", container, files, "/")
        self("config", "--env", "PIP_CERT=/etc/host-ca.pem", container)
        self("commit", "--rm", container, name)

    def build(self, name, base):
        recipe = "--file", DOCKER / f"{name}.Dockerfile", "--build-arg", f"BASE_IMAGE={base}"
        self("build", "--pull-never", "--tag", name, *recipe, ROOT)
        container = self("from", "--pull-never", name)
        added_mb = self._size_mb(container) - self._size_mb(self("from", "--pull-never", base))
        print(f"{name} adds {added_mb:.0f} MB")
        assert added_mb <= 500
        return container

    def _size_mb(self, container):
        return int(run("du", "--summarize", "--bytes", self("mount", container)).split()[0]) / 1e6

    def start(self, container, *arguments, volume=None):
        """As the image's own user, through its entry point."""
        mounts = ["--volume", volume] if volume else []
        command = [*self._command, "run", *mounts, container, "--", "/opt/edgestereo/entrypoint.sh"]
        return subprocess.run([*map(str, [*command, *arguments])], capture_output=True, text=True)


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    if os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("debootstrap")):
        pytest.skip("needs buildah and debootstrap, as root")
    tree = tmp_path_factory.mktemp("debian")
    run("debootstrap", "--variant=minbase", "bookworm", tree)
    # It reaches package servers as this machine does.
    shutil.copy(ssl.get_default_verify_paths().cafile, tree / "etc/host-ca.pem")
    for settings in Path("/etc/apt/apt.conf.d").glob("9*"):
        shutil.copy(settings, tree / "etc/apt/apt.conf.d")
    for leftover in ("var/cache/apt", "var/lib/apt/lists"):
        shutil.rmtree(tree / leftover)
        (tree / leftover).mkdir()
    yield tree
    shutil.rmtree(tree)


@pytest.fixture
def builder(debian, tmp_path):
    (buildah := Builder(tmp_path)).make_base("debian", "scratch", debian)
    yield buildah
    shutil.rmtree(tmp_path / "store")


@pytest.mark.slow
def test_the_cpu_image_gets_depth_from_a_video_as_its_own_user(builder, tmp_path):
    container = builder.build("cpu", "debian")
    (shared := tmp_path / "shared").mkdir()
    os.chown(shared, 1000, 1000)
    save_video(shared / "pairs.avi", wall_frames(), 3)
    ended = builder.start(
        container, "live", "pairs.avi", *RIG, "--record", "out", volume=f"{shared}:/data"
    )
    assert ended.returncode == 0, ended.stderr
    assert "on native" in ended.stderr
    depth = shared / "out/depth/000002.png"
    assert np.median(read_image(depth)) == pytest.approx(5000, rel=0.03)
    assert depth.stat().st_uid == 1000
    assert "video" in builder("run", container, "--", "id", "--groups", "--name").split()
    root = Path(builder("mount", container))
    assert not [*root.glob("usr/bin/g[c+][c+]"), *root.glob("opt/*/venv/lib/*/*/torch")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jetpack6", "jetpack7", "tensorrt"])
def test_a_gpu_image_builds_and_never_falls_back_to_the_cpu(builder, name, tmp_path):
    """With no CUDA toolkit to compile against, the stand-in claims to have pycuda."""
    packages = tmp_path / "extra/usr/local/lib/python3.11/dist-packages"
    (packages / "pycuda").mkdir(parents=True)
    if name == "jetpack6":
        target = "--no-deps", "--target", packages, "opencv-python-headless==4.8.*"
        run(sys.executable, "-m", "pip", "install", "--quiet", *target)
    builder.make_base("nvidia", "debian", tmp_path / "extra")
    container = builder.build(name, "nvidia")
    report = json.loads(builder.start(container, "doctor", "--json").stdout)
    assert report["machine"]["opencv"].startswith("4.8" if name == "jetpack6" else "4.11")
    (release := tmp_path / "nv_tegra_release").write_text(JETPACK_6)
    on_jetpack_6 = builder.start(
        container, "live", "x.avi", volume=f"{release}:/etc/nv_tegra_release"
    )
    refusal = "the host has JetPack 6" if name == "jetpack7" else "tensorrt cannot run here"
    assert (on_jetpack_6.returncode, refusal in on_jetpack_6.stderr) == (1, True), (
        on_jetpack_6.stderr
    )
    assert ("cannot tell" in builder.start(container, "bench", "-h").stderr) == ("jetpack" in name)
