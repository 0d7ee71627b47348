import numpy as np
import pytest

from edgestereo.data.synthetic.cropping import Window, choose_crop_window, crop_pair, pixel_grid
from edgestereo.data.synthetic.flat.rendering import View
from edgestereo.data.synthetic.packing import pack, unpack
from edgestereo.data.synthetic.store import SceneStore
from tests.data.synthetic.support import CROP, FRAME, assert_truth_matches_best

pytest.importorskip("embreex")


@pytest.mark.parametrize("scale", [0.6, 1.15])
@pytest.mark.parametrize("mirrored", [False, True])
def test_truth_stays_exact_on_a_slanted_plane_in_any_crop(mirrored, scale):
    x, y = pixel_grid(FRAME)
    view = View(np.dstack([x, y, x]), 5 + 0.2 * x + 0.3 * y)
    left, _ = crop_pair(*unpack(pack(view, view)), Window(7.3, 4.6, scale, 2.5, mirrored), CROP)
    u, v = pixel_grid(CROP) / scale
    u, v = 7.3 + (u[:, ::-1] if mirrored else u), 4.6 + v
    assert left.colours[..., :2] == pytest.approx(np.dstack([u, v]), abs=0.04)
    assert left.disparity_px == pytest.approx((7.5 + 0.2 * u + 0.3 * v) * scale, abs=0.02)


def test_rescaling_invents_no_depth_between_a_board_and_the_sky(board_on_ground):
    left, _ = crop_pair(*unpack(pack(*board_on_ground)), Window(40.4, 0.3, 0.9), CROP)
    assert np.unique(left.disparity_px[:36].round(2)) == pytest.approx([0, 0.9 * 12])


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_truth_warps_one_view_of_a_crop_onto_the_other(number, mirrored):
    views = SceneStore(0, FRAME)[number][:: -1 if mirrored else 1]
    window, _ = choose_crop_window(
        np.random.default_rng(number), views[0], CROP, 48, mirrored=mirrored
    )
    window = window._replace(x_px=5, y_px=window.y_px / 2, scale=0.8, shift_px=1.5)
    assert_truth_matches_best(*crop_pair(*views, window, CROP))
