import numpy as np
import pytest

from edgestereo.data.synthetic import hazards
from edgestereo.data.synthetic.flat.rendering import Plane
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.hazard_textures import textured
from tests.data.synthetic.support import CROP, FRAME, assert_truth_matches_best, backdrop


def test_an_obstacle_lies_on_its_plane_in_both_views_behind_what_is_nearer():
    left, right = backdrop(CROP, 2)
    left.disparity_px[:5] = right.disparity_px[:5] = 60
    paint, plane = textured(np.random.default_rng(0)), Plane(10, 0.1, 0.05)
    strip = hazards.Obstacle(lambda x, _: 20.25 - np.abs(x - 60), paint, plane)
    hazards.draw_obstacle(strip, left, right)
    assert np.flatnonzero(left.disparity_px[20] > 2).tolist() == list(range(40, 81))
    assert left.disparity_px[20, 50] == pytest.approx(16)
    assert right.disparity_px[20, 34] == pytest.approx(16)
    assert left.colours[:5] == pytest.approx(100, abs=0.01)
    assert_truth_matches_best(left, right)


def test_a_border_has_its_own_colour_and_the_obstacle_s_disparity():
    def grey(level):
        return lambda x, _: np.full((*x.shape, 3), level, np.float32)

    left, right = backdrop(CROP, 2)
    card = hazards.Obstacle(
        lambda x, _: 20.5 - np.abs(x - 60), grey(30), Plane(10), border=(5, grey(220))
    )
    hazards.draw_obstacle(card, left, right)
    for view, start in ((left, 40), (right, 30)):
        row = np.s_[20, start : start + 41]
        assert view.colours[row][:, 0] == pytest.approx([220] * 5 + [30] * 31 + [220] * 5, abs=0.01)
        assert (view.disparity_px[row] == 10).all()


def test_hazards_stay_in_range_and_too_near_surfaces_stay_past_it():
    drawn = 0
    for seed in range(60):
        rng, (left, right), (near, other) = (
            np.random.default_rng(seed),
            *[backdrop(FRAME, 3) for _ in range(2)],
        )
        hazards.add_hazards(rng, left, right, 64)
        hazards.add_too_near(rng, near, other, 64)
        assert left.disparity_px.max() <= 64
        assert ((near.disparity_px <= 4) | (near.disparity_px > 64)).all()
        drawn += left.disparity_px.max() > 3 and near.disparity_px.max() > 64
    assert drawn > 45


def test_a_camouflaged_surface_looks_like_the_wall_behind_it(monkeypatch):
    monkeypatch.setattr(hazards, "_CAMOUFLAGE_CHANCE", 1)
    monkeypatch.setattr(hazards, "_ALIASING_CHANCE", 0)
    differences = []
    for seed in range(30):
        left, right = backdrop(FRAME, 3)
        hazards.add_too_near(np.random.default_rng(seed), left, right, 64)
        near = left.disparity_px > 64
        assert (left.disparity_px[~near] == 4).all()
        if 0.2 < near.mean() < 0.8:
            differences.append(left.colours[near].mean() / left.colours[~near].mean() - 1)
    assert len(differences) > 5
    assert np.median(np.abs(differences)) < 0.1


def test_an_aliasing_board_is_just_past_the_range_and_in_both_views(monkeypatch):
    monkeypatch.setattr(hazards, "_ALIASING_CHANCE", 1)
    for seed in range(20):
        left, right = backdrop(FRAME, 3)
        hazards.add_too_near(np.random.default_rng(seed), left, right, 64)
        assert 64 < left.disparity_px.max() <= 1.3 * 64
        assert (right.disparity_px > 64).sum() > 0.5 * (left.disparity_px > 64).sum()


def test_hazards_leave_the_flat_scene_under_them_as_it_was():
    plain, hazardous = (ProceduralScenes(CROP, 48, seed=0, hazard_share=share) for share in (0, 1))
    first, again = hazardous[3].disparity_px, hazardous[3].disparity_px
    assert (first >= plain[3].disparity_px).all()
    assert (first > plain[3].disparity_px).any()
    assert np.array_equal(first, again)
