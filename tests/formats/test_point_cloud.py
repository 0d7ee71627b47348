import io

import numpy as np
import plyfile
import pytest

from edgestereo.formats.point_cloud import encode_ply
from tests.support import texture

IMAGE = texture(48, 32)


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_another_library_reads_the_cloud(count):
    points, colours = np.arange(3 * count, dtype=np.float32).reshape(-1, 3), IMAGE[0, :count]
    vertices = plyfile.PlyData.read(io.BytesIO(encode_ply(points, colours)))["vertex"]
    assert vertices["z"].tolist() == points[:, 2].tolist()
    assert not count or vertices["blue"].tolist() == colours[:, 2].tolist()
