"""Pairs, models and commands that many tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgestereo.cli.main import main
from edgestereo.formats.images import encode_png

ROOT = Path(__file__).parent.parent
MIDDLEBURY_CALIB = """\
cam0=[500 0 90; 0 500 47; 0 0 1]
cam1=[500 0 95; 0 500 47; 0 0 1]
doffs=5
baseline=120
width=192
height=96
ndisp=32
"""
TINY_ARCHITECTURE = {
    "features": {
        "trunk": {
            "stem": {"kind": "contrast", "width": 8},
            "layers": [{"kind": "conv", "width": 8, "stride": 2}],
        },
        "stride": 4,
        "kernel": 3,
        "width": 8,
    },
    "context": {},
    "volume": {"kind": "band", "max_disparity_px": 32, "attention_width": 4},
    "stages": [
        {
            "stride": 8,
            "iterations": 1,
            "levels": [{"width": 8}],
            "update": {"kind": "propagation", "width": 8, "distances": [1]},
            "upsampler": {"kind": "gated", "width": 8, "neighbours": 4},
        }
    ],
    "confidence": {"width": 4},
}


def texture(width, height, seed=0):
    rng = np.random.default_rng(seed)
    octaves = sum(
        cv2.resize(rng.normal(size=(height // cell + 2, width // cell + 2, 3)), (width, height))
        for cell in (2, 5, 13)
    )
    return np.clip(128 + 45 * octaves, 0, 255).astype(np.uint8)


def shifted_pair(disparity_px=10, width=192, height=96, seed=0):
    """A wall that faces the cameras: every pixel has this disparity."""
    wall = texture(width + disparity_px, height, seed)
    return wall[:, :width].copy(), wall[:, disparity_px:].copy()


def moved(view, right_px=0, down_px=0, roll_degrees=0):
    height, width = view.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -roll_degrees, 1)
    matrix[:, 2] += right_px, down_px
    return cv2.warpAffine(view, matrix, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(image))
    return path


def save_pair(folder, views=None):
    left, right = views or shifted_pair()
    return save(folder / "left.png", left), save(folder / "right.png", right)


def save_labelled_pairs(folder, count, disparity_px=10):
    for index in range(count):
        left, right = shifted_pair(disparity_px, seed=index)
        save(folder / f"left/{index}.png", left)
        save(folder / f"right/{index}.png", right)
        (folder / "disparity").mkdir(exist_ok=True)
        np.save(folder / f"disparity/{index}.npy", np.full(left.shape[:2], disparity_px, "f4"))


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def invoke(*arguments):
    return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result


def succeed_json(*arguments):
    return json.loads(succeed(*arguments, "--json").stdout)


def fail(*arguments):
    """The message of a command that must refuse."""
    result = invoke(*arguments)
    assert result.exit_code != 0, result.output
    return result.stderr


def run(*command, **options):
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)


def real_data():
    folder = os.environ.get("EDGESTEREO_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("EDGESTEREO_TEST_DATA does not name the folder of real pairs")
    return Path(folder).resolve()
