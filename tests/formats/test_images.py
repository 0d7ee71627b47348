import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

from edgestereo import InputError
from edgestereo.formats.images import read_image
from tests.support import save, texture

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
