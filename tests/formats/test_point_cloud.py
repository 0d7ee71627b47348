import io

import numpy as np
import plyfile
import pytest

from edgestereo.formats.point_cloud import ply_header, ply_vertices
from tests.support import texture

IMAGE = texture(48, 32)


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_another_library_reads_the_cloud(count):
    points, colours = np.arange(3 * count, dtype=np.float32).reshape(-1, 3), IMAGE[0, :count]
    vertices = plyfile.PlyData.read(
        io.BytesIO(ply_header(len(points)) + ply_vertices(points, colours))
    )["vertex"]
    assert vertices["z"].tolist() == points[:, 2].tolist()
    assert not count or vertices["blue"].tolist() == colours[:, 2].tolist()
