import sys

import numpy as np
import pytest

from edgestereo import BackendError
from edgestereo.data.synthetic.rendered_scenes import non_occluded
from edgestereo.data.synthetic.tracer import Tracer
from tests.data.synthetic.support import BASELINE_M, FOCAL_PX, FRAME, HEIGHT_M


def ground_px(row):
    return (row - (FRAME.height - 1) / 2) * BASELINE_M / HEIGHT_M


def test_ground_board_and_sky_have_the_disparity_of_their_geometry(board_on_ground):
    left, right = (view.disparity_px for view in board_on_ground)
    assert left[44:, 10] == pytest.approx(ground_px(np.arange(44, 88)), abs=0.005)
    assert not left[:44, 10].any()
    assert left[30, 68:108] == pytest.approx(FOCAL_PX * BASELINE_M / 5, abs=0.005)
    assert np.flatnonzero(left[30]).tolist() == list(range(68, 108))
    assert np.flatnonzero(right[30]).tolist() == list(range(56, 96))


def test_a_board_hides_as_many_pixels_as_it_is_nearer(board_on_ground):
    visible = non_occluded(*(view.disparity_px for view in board_on_ground))
    assert np.flatnonzero(~visible[30]).tolist() == list(range(56, 68))


def test_a_missing_renderer_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "embreex.mesh_construction", None)
    with pytest.raises(BackendError, match=r"edgestereo\[train\]"):
        Tracer([])
