import io
import struct

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edgestereo import InputError
from edgestereo.formats.maps import encode_npy, encode_pfm, encode_png16, read_disparity, read_pfm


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


def test_an_npy_map_has_the_limit_of_an_image(tmp_path):
    np.save(path := tmp_path / "wide.npy", np.zeros((2, 8193), np.uint8))
    with pytest.raises(InputError, match="8192"):
        read_disparity(path)
