"""The package as users get it: outside the checkout, and with no torch."""

import json
import os
import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from edgestereo.runtime.backends.native.builds import BUILDS
from edgestereo.runtime.gpu import has_nvidia_hardware
from tests.support import ROOT, run, save_pair

pytestmark = pytest.mark.slow
RUNTIME_TESTS = (
    *("cli/test_depth_command.py", "cli/test_live_command.py", "formats", "geometry"),
    *("runtime/test_input_rules.py", "runtime/sources", "runtime/test_ros.py"),
    *("runtime/backends/test_backend_contract.py", "runtime/backends/tensorrt"),
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new commit, so that what is tested need not be committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source archive, so both are checked."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def install_and_use(python, folder, *requirements, backend="native", settings=None):
    run(python, "-m", "venv", folder / "venv")
    programs = folder / "venv/bin"
    run(programs / "pip", "install", "--quiet", "--no-compile", *requirements, env=settings)
    assert "torch" not in run(programs / "pip", "list").split()

    def edgestereo(*arguments):
        return run(programs / "edgestereo", *arguments, cwd=folder)

    rig = "--focal-px", 500, "--baseline-m", 0.1
    report = edgestereo("depth", *save_pair(folder), *rig, "-o", "out", "--format", "npy", "--json")
    assert json.loads(report)["backend"] == backend or has_nvidia_hardware()
    assert np.nanmedian(np.load(folder / "out/depth.npy")) == pytest.approx(5, rel=0.025)
    return edgestereo


def check_conversions(edgestereo):
    for precision in ("fp16", "int8"):
        options = "--precision", precision, "--size", "192x96", "--json"
        report = json.loads(edgestereo("export", "zero-rt", "-o", "small.onnx", *options))
        assert report["precision"] == precision
        edgestereo("depth", "left.png", "right.png", "-o", "d.pfm", "--model", "small.onnx")


def test_the_wheel_holds_the_tree(wheel, repository):
    package, tree = repository / "edgestereo", set()
    for folder, _, names in os.walk(package, followlinks=True):
        tree |= {str(Path(folder, name).relative_to(repository)) for name in names}
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    libraries = {name for name in packed if name.endswith(".abi3.so")}
    assert len(libraries) == len(BUILDS[platform.machine()])
    assert "-cp310-abi3-" in wheel.name
    assert packed - libraries == {name for name in tree if "/bench/results/" not in name}


def test_the_wheel_runs_depth_export_demo_and_bench(wheel, tmp_path):
    edgestereo = install_and_use(sys.executable, tmp_path, wheel)
    check_conversions(edgestereo)
    assert "rendered" in edgestereo("demo")
    options = "--size", "128x64", "--duration", 0, "--backend", "native", "--profile", "--json"
    assert all(row["figures"] for row in json.loads(edgestereo("bench", *options))["rows"])


def test_a_git_url_runs_a_checkpoint_with_other_iterations(repository, tiny_checkpoint, tmp_path):
    edgestereo = install_and_use(sys.executable, tmp_path, f"git+file://{repository}")
    options = "--model", tiny_checkpoint, "--iters", 3, "--backend", "native", "--json"
    report = json.loads(edgestereo("depth", "left.png", "right.png", "-o", "d.pfm", *options))
    assert report["iterations"] == 3


def test_with_no_compiler_the_install_works_and_doctor_says_so(repository, tmp_path):
    settings = os.environ | dict.fromkeys(("CC", "CXX"), str(tmp_path / "no-compiler"))
    url = f"git+file://{repository}"
    edgestereo = install_and_use(
        sys.executable, tmp_path, url, backend="onnxruntime", settings=settings
    )
    assert "Install a C++17 compiler" in edgestereo("doctor")


def test_the_runtime_on_the_older_libraries_of_jetpack_6(wheel, tiny_onnx, tmp_path):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob("versions/3.10*/bin/python"), shutil.which("python3.10")]
    if not found[0]:
        pytest.skip("needs Python 3.10")
    locked = re.findall(r"(?m)^\S+==\S+", (ROOT / "docker/locks/runtime.txt").read_text())
    tools = "pytest", "hypothesis", "plyfile", "scikit-image"
    run(found[0], "-m", "venv", tmp_path / "venv")
    pip = tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile"
    run(*pip, *locked, "opencv-python-headless==4.8.*", *tools)
    check_conversions(install_and_use(found[0], tmp_path, "--no-deps", wheel))
    tests = [f"tests/{name}" for name in RUNTIME_TESTS]
    options = (
        "-q",
        "-p",
        "no:cacheprovider",
        "-m",
        "not slow and not gpu",
        "--basetemp",
        tmp_path / "t",
    )
    settings = os.environ | {"EDGESTEREO_TINY_ONNX": str(tiny_onnx)}
    run(tmp_path / "venv/bin/python", "-m", "pytest", *options, *tests, cwd=ROOT, env=settings)
