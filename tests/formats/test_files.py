"""Images, maps, pair folders, whole writes and the cache."""

import io
import os
import struct
import threading
import time
import zlib

import cv2
import numpy as np
import PIL.Image
import plyfile
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edgestereo import InputError, OutputError
from edgestereo.formats.cache import CacheEntry
from edgestereo.formats.files import read_file, write_atomically
from edgestereo.formats.images import read_image
from edgestereo.formats.maps import encode_npy, encode_pfm, encode_png16, read_disparity, read_pfm
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.point_cloud import encode_ply
from tests.support import files_under, save, texture

IMAGE = texture(48, 32)


@pytest.mark.parametrize("suffix", [".png", ".PNG", ".bmp", ".tiff", ".ppm"])
def test_images_come_back_in_rgb_from_any_path(tmp_path, suffix):
    path = tmp_path / f"größe 左 [1]{suffix}"
    PIL.Image.fromarray(IMAGE).save(path)
    assert np.array_equal(read_image(path), IMAGE)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "1"])
def test_grey_alpha_and_palette_images(tmp_path, mode):
    image = PIL.Image.fromarray(IMAGE).convert(mode)
    image.save(tmp_path / "a.png")
    found = np.atleast_3d(read_image(tmp_path / "a.png"))
    assert (found == np.array(image.convert("RGB"))).all()


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm"])
def test_16_bit_colour_keeps_its_bits(tmp_path, suffix):
    deep = IMAGE.astype(np.uint16) * 13
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), deep[..., ::-1])
    assert np.array_equal(read_image(path), deep)


def test_a_photograph_is_read_upright(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(IMAGE).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == (48, 32, 3)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tiff", ".ppm", ".webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_image_is_named(tmp_path, suffix, share, capfd):
    content = cv2.imencode(suffix, texture(160, 120))[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=f"cut{suffix}"):
        read_image(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("size", [(8193, 10), (60_000, 60_000)])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, size):
    content = bytearray(save(path := tmp_path / "huge.png", IMAGE).read_bytes())
    content[16:24] = struct.pack(">II", *size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="8192"):
        read_image(path)


def test_an_endless_file_is_refused(tmp_path):
    (endless := tmp_path / "endless").symlink_to("/dev/zero")
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_file(endless, 1)


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, min_side=2)))
def test_float_maps_survive_a_round_trip(tmp_path_factory, values):
    for name, encode in {"a.pfm": encode_pfm, "a.npy": encode_npy}.items():
        (path := tmp_path_factory.getbasetemp() / name).write_bytes(encode(values))
        assert np.array_equal(read_disparity(path), values, equal_nan=True)


@pytest.mark.parametrize(("scale", "order"), [("-0.003922", "<"), ("1.0", ">")])
def test_pfm_rows_run_upwards_and_the_scale_is_only_a_byte_order(tmp_path, scale, order):
    body = struct.pack(f"{order}4f", 1, 2, 3, 4)
    (path := tmp_path / "a.pfm").write_bytes(f"Pf\n2 2\n{scale}\n".encode() + body)
    assert read_pfm(path).tolist() == [[3, 4], [1, 2]]


@given(st.integers(0, 30), st.binary(max_size=8), st.sampled_from([".pfm", ".npy", ".png"]))
def test_a_mangled_map_is_a_clear_error(tmp_path_factory, cut, junk, suffix):
    values = np.ones((9, 9), np.float32)
    whole = {
        ".pfm": encode_pfm(values),
        ".npy": encode_npy(values),
        ".png": encode_png16(values, 9),
    }
    (path := tmp_path_factory.getbasetemp() / f"bad{suffix}").write_bytes(
        whole[suffix][:cut] + junk
    )
    with pytest.raises(InputError, match=path.name):
        read_disparity(path)


def test_16_bit_png_keeps_zero_for_the_unknown():
    content = encode_png16(np.array([[0, 1.5, np.nan, 70]], np.float32), 1000)
    assert np.array(PIL.Image.open(io.BytesIO(content))).tolist() == [[1, 1500, 0, 0]]


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_another_library_reads_the_cloud(count):
    points, colours = np.arange(3 * count, dtype=np.float32).reshape(-1, 3), IMAGE[0, :count]
    vertices = plyfile.PlyData.read(io.BytesIO(encode_ply(points, colours)))["vertex"]
    assert vertices["z"].tolist() == points[:, 2].tolist()
    assert not count or vertices["blue"].tolist() == colours[:, 2].tolist()


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    "pattern", ["{side}/{n}.png", "{Side}/{n}.PNG", "{side}{n}.jpg", "{Side}_{n}.png"]
)
def test_pairs_come_in_natural_order_without_the_clutter(tmp_path, pattern):
    for side in ("left", "right"):
        touch(tmp_path, *(pattern.format(side=side, Side=side.title(), n=n) for n in (10, 2, 1)))
    touch(find_pairs(tmp_path)[0].left.parent, ".DS_Store", "._1.png", "Thumbs.db", "left.txt")
    pairs = find_pairs(tmp_path)
    assert [pair.name for pair in pairs] == ["1", "2", "10"]
    assert pairs[2].right == tmp_path / pattern.format(side="right", Side="Right", n=10)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["left1.png", "left2.png", "left3.png", "right1.png", "right3.png"],
            r"missing for .*left2",
        ),
        (["left1.png", "left1.jpg", "right1.png"], "both pair 1"),
        (["a.png"], "holds no pairs"),
    ],
)
def test_a_folder_that_does_not_pair_up(tmp_path, names, message):
    touch(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        find_pairs(tmp_path)


def test_a_full_disk_leaves_the_old_files_and_no_new_one(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"old")
    outcomes = iter([None, OSError(28, "No space left on device")])

    def fsync(_):
        if error := next(outcomes):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OutputError, match="No space left"):
        write_atomically({tmp_path / "a": b"new", tmp_path / "b": b"new"})
    assert (files_under(tmp_path), (tmp_path / "a").read_bytes()) == (["a"], b"old")


def test_of_two_that_ask_at_once_one_makes_the_entry(empty_cache):
    made, found = [], []

    def make():
        made.append(1)
        time.sleep(0.2)
        return b"engine"

    threads = [
        threading.Thread(target=lambda: found.append(CacheEntry("k", 1).get(make))) for _ in "ab"
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert (made, found) == ([1], [b"engine"] * 2)


def test_a_cache_that_cannot_be_written_costs_only_time(empty_cache, caplog):
    empty_cache.write_text("a file, where a folder should be")
    assert CacheEntry("k", 1).get(lambda: b"engine") == b"engine"
    assert "EDGESTEREO_CACHE_DIR" in caplog.text
