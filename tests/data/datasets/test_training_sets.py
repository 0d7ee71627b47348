"""Each reader on a small tree in its set's own layout and encoding, written without our code."""

import json

import cv2
import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.data.datasets.training_sets import TRAINING_SETS
from tests.support import (
    save_labelled_pairs,
)

SHAPE = (6, 8)


LEFT, CENTRE, RIGHT = (np.full((*SHAPE, 3), level, np.uint8) for level in (50, 120, 200))


def put(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            assert cv2.imwrite(str(path), content)


def plain(value, dtype=np.uint16):
    return np.full(SHAPE, value, dtype)


def only_sample(kind, root, first=LEFT):
    found = TRAINING_SETS[kind](root)
    (name,) = found.names
    sample = found.read(name)
    assert np.array_equal(sample.left, first)
    assert np.array_equal(sample.right, RIGHT)
    assert sample.disparity_px.dtype == np.float32
    return sample.disparity_px


@pytest.mark.parametrize(
    "clip", ["TRAIN/A/0000", "funnyworld_x2", "15mm_focallength/forwards/fast"]
)
@pytest.mark.parametrize("frames", ["frames_cleanpass", "frames_finalpass"])
def test_sceneflow(tmp_path, clip, frames):
    rows_px = np.arange(6, dtype="<f4")[:, None].repeat(8, 1)
    files = {
        f"Set/{frames}/{clip}/left/0006.png": LEFT,
        f"Set/{frames}/{clip}/left/._0006.png": b"from a Mac",
        f"Set/{frames}/{clip}/right/0006.png": RIGHT,
        f"Set/{frames}/TEST/A/0000/left/0006.png": LEFT,
        f"Set/disparity/{clip}/left/0006.pfm": b"Pf\n8 6\n-1.0\n" + rows_px.tobytes(),
    }
    put(tmp_path / "disk", files)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/linked").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/loop").symlink_to(tmp_path / "data")
    assert only_sample("sceneflow", tmp_path / "data")[:, 0].tolist() == [5, 4, 3, 2, 1, 0]


def test_sintel(tmp_path):
    occluded = plain(0, np.uint8)
    occluded[0, 0] = 255
    files = {
        "training/final_left/alley_1/frame_0001.png": LEFT,
        "training/final_right/alley_1/frame_0001.png": RIGHT,
        "training/disparities/alley_1/frame_0001.png": np.full((*SHAPE, 3), (128, 32, 100), "u1"),
        "training/occlusions/alley_1/frame_0001.png": occluded,
    }
    put(tmp_path, files)
    disparity_px = only_sample("sintel", tmp_path)
    assert np.isnan(disparity_px[0, 0])
    assert disparity_px[1, 1] == 400 + 0.5 + 1 / 128


def test_falling_things(tmp_path):
    settings = {"camera_settings": [{"name": "left", "intrinsic_settings": {"fx": 768.0}}]}
    files = {
        "mixed/kitchen_0/000000.left.jpg": LEFT,
        "mixed/kitchen_0/000000.right.jpg": RIGHT,
        "mixed/kitchen_0/000000.left.depth.png": plain(20_000),
        "mixed/kitchen_0/_camera_settings.json": json.dumps(settings).encode(),
    }
    put(tmp_path, files)
    assert only_sample("falling-things", tmp_path) == pytest.approx(768 * 0.06 / 2)


def test_crestereo(tmp_path):
    files = {"_left.jpg": LEFT, "_right.jpg": RIGHT, "_left.disp.png": plain(40_016)}
    put(tmp_path, {f"tree/0/a1b2{name}": content for name, content in files.items()})
    assert only_sample("crestereo", tmp_path) == pytest.approx(1250.5)


def test_nerf_stereo_pairs_the_centre_with_the_right(tmp_path):
    steps, opacity = plain(64 * 20 + 16), plain(60_000)
    steps[0, 0], opacity[0, 1] = 64 * 513, 32_768
    files = {
        "s/l.png": LEFT,
        "s/c.png": CENTRE,
        "s/r.png": RIGHT,
        "s/d.png": steps,
        "s/a.png": opacity,
    }
    put(tmp_path, files | {"list.txt": f"\ufeff{' '.join(files)}\r\n\r\n".encode()})
    for root in (tmp_path, tmp_path / "list.txt"):
        found_px = only_sample("nerf-stereo", root, first=CENTRE)[0, :3]
        assert found_px == pytest.approx([np.nan, np.nan, 20.25], nan_ok=True)
    put(tmp_path, {"list.txt": b"a b c d e\na b c\n"})
    with pytest.raises(InputError, match="Line 2"):
        TRAINING_SETS["nerf-stereo"](tmp_path)


def test_own_pairs_need_a_map_each(tmp_path):
    save_labelled_pairs(tmp_path, count=2)
    assert TRAINING_SETS["pairs"](tmp_path).read("1").disparity_px == pytest.approx(10)
    (tmp_path / "disparity/1.npy").unlink()
    with pytest.raises(InputError, match=r"no 1\.pfm"):
        TRAINING_SETS["pairs"](tmp_path)


def test_a_benchmark_serves_as_own_pairs(data):
    assert len(TRAINING_SETS["pairs"](data / "kitti2015").names) == 10


@pytest.mark.parametrize("kind", TRAINING_SETS)
def test_an_empty_folder_is_refused_with_the_remedy(tmp_path, kind):
    with pytest.raises(InputError, match=r"needs|Name the one"):
        TRAINING_SETS[kind](tmp_path)
