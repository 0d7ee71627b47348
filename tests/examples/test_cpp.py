"""The C++ programs of examples/cpp, on raw frames of a wall that is 2 m away."""

import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgestereo.formats.maps import read_pfm
from edgestereo.geometry.calibration.opencv import encode_rig
from edgestereo.geometry.cameras import rig_from_cameras
from tests.geometry.support import photograph_wall
from tests.geometry.test_rectification import SIZE, cameras
from tests.support import ROOT, run, succeed

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples/cpp"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    prefix, build = ROOT / ".venv-tools", tmp_path_factory.mktemp("cpp")
    if not ((prefix / "lib/libonnxruntime.so").exists() and shutil.which("cmake")):
        pytest.skip("needs CMake, and conda-forge's onnxruntime-cpp in .venv-tools")
    run("cmake", "-S", EXAMPLES, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build, "--target", "depth_onnxruntime")
    headers = Path(__file__).with_name("stand_in"), prefix / "include/onnxruntime/core/session"
    run(
        *("c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", *(f"-isystem{h}" for h in headers)),
        *(EXAMPLES / "depth_tensorrt.cpp", "-o", build / "depth_tensorrt"),
        *(f"-L{prefix}/lib", "-lonnxruntime", f"-Wl,-rpath,{prefix}/lib"),
    )
    pair = cameras("pinhole")
    for name, camera in zip(("left", "right"), pair.values(), strict=True):
        cv2.imwrite(str(build / f"{name}.ppm"), photograph_wall(camera, 2.0))
    (build / "rig.yaml").write_bytes(encode_rig(rig_from_cameras(pair), ".yaml"))
    options = "--size", SIZE, "--calib", build / "rig.yaml"
    succeed("export", "zero-rt", "-o", build / "cam.onnx", *options)
    return build


@pytest.mark.parametrize("name", ["depth_onnxruntime", "depth_tensorrt"])
def test_a_program_with_no_stereo_code_measures_the_wall(programs, name):
    settings = {"cwd": programs, "env": os.environ | {"ORT_DISABLE_TELEMETRY": "1"}}
    run(programs / name, "cam.onnx", "left.ppm", "right.ppm", f"{name}.pfm", **settings)
    depth_m = read_pfm(programs / f"{name}.pfm")
    assert np.isfinite(depth_m).mean() > 0.7
    assert np.nanmedian(depth_m) == pytest.approx(2, rel=0.03)
    wrong = [programs / name, "cam.onnx", "left.ppm", "rig.yaml", "never.pfm"]
    refused = subprocess.run(wrong, capture_output=True, text=True, **settings)
    assert (refused.returncode, "PPM of 320x240" in refused.stderr) == (1, True)
