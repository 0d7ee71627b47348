"""Coloured point clouds as binary PLY."""

import numpy as np

from edgestereo.formats.arrays import Array

_HEADER = """\
ply
format binary_little_endian 1.0
element vertex {count}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
property uchar alpha
end_header
"""
_VERTEX = np.dtype([("position", "V12"), ("colour", "V3"), ("alpha", "u1")])


def ply_header(count: int) -> bytes:
    return _HEADER.format(count=count).encode()


def ply_vertices(points_m: Array, colours: Array) -> bytes:
    """Encode (N, 3) float32 positions in metres, with (N, 3) uint8 RGB colours."""
    vertices = np.empty(len(points_m), _VERTEX)
    # Copying each row as one opaque item is several times faster than copying its numbers.
    vertices["position"] = np.ascontiguousarray(points_m, "<f4").view("V12")[:, 0]
    vertices["colour"] = np.ascontiguousarray(colours, np.uint8).view("V3")[:, 0]
    vertices["alpha"] = 255
    return vertices.tobytes()
