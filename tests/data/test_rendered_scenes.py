import ast
import os
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgestereo import BackendError, InputError
from edgestereo.data.margins import with_margins
from edgestereo.data.synthetic import hazards, replay, store
from edgestereo.data.synthetic.cropping import Window, choose_window, cut_pair, pixel_grid
from edgestereo.data.synthetic.flat.rendering import Plane, View
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.hazard_paints import textured
from edgestereo.data.synthetic.materials import Palette
from edgestereo.data.synthetic.packing import pack, unpack
from edgestereo.data.synthetic.projector import with_dots
from edgestereo.data.synthetic.renderer import render_pair
from edgestereo.data.synthetic.replay import RenderedScenes, non_occluded
from edgestereo.data.synthetic.store import SceneStore
from edgestereo.data.synthetic.tracer import Tracer
from edgestereo.data.synthetic.world import Camera, Frame, Lights, World
from edgestereo.formats.arrays import Size, size_of

pytest.importorskip("embreex")

FRAME, CROP = Size(176, 88), Size(96, 48)
FOCAL_PX, BASELINE_M, HEIGHT_M = 200, 0.3, 1.5


def matching_errors(left, right, disparity_px, where, offsets_px=(-0.3, 0, 0.3)):
    """The mean difference of the views when the right one is warped by truth plus each offset."""
    x, y = pixel_grid(size_of(left))
    warped = (cv2.remap(right, x - disparity_px + px, y, cv2.INTER_LINEAR) for px in offsets_px)
    return [np.abs(each - left)[where].mean() for each in warped]


def assert_truth_matches_best(left, right):
    where = non_occluded(left.disparity_px, right.disparity_px) & (left.disparity_px > 0)
    below, exact, above = matching_errors(left.colours, right.colours, left.disparity_px, where)
    assert exact < min(below, above)


def backdrop(size, disparity_px):
    shape = size[::-1]
    colours, disparity_px = np.full((*shape, 3), 100, "f4"), np.full(shape, disparity_px, "f4")
    return View(colours, disparity_px), View(colours.copy(), disparity_px.copy())


@pytest.fixture(scope="module")
def board_on_ground():
    """A board 5 m off, whose sides are at columns 67.5 and 107.5, under an open sky."""
    rng = np.random.default_rng(0)
    frame = Frame(rng, Palette(rng))
    frame.box(frame.palette.new("rough"), (0, -0.5, 0), (2000, 1, 2000))
    frame.box(frame.palette.new("rough"), (0, 1, 5.005), (1, 2, 0.01))
    white = np.ones(3)
    lights = Lights(np.array([900.0, 900, 0]), white, 0.01, white, 1, white, white)
    camera = Camera(np.array([0, HEIGHT_M, 0]), np.eye(3), FOCAL_PX, FRAME)
    world = World(frame.parts, frame.palette, lights, camera)
    return render_pair(world, Tracer(world.parts), BASELINE_M)


@pytest.fixture(scope="module")
def scenes():
    return RenderedScenes(SceneStore(0, FRAME), CROP, 48, seed=1, first_scenes=3)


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


@pytest.mark.parametrize("scale", [0.6, 1.15])
@pytest.mark.parametrize("mirrored", [False, True])
def test_truth_stays_exact_on_a_slanted_plane_in_any_crop(mirrored, scale):
    x, y = pixel_grid(FRAME)
    view = View(np.dstack([x, y, x]), 5 + 0.2 * x + 0.3 * y)
    left, _ = cut_pair(*unpack(pack(view, view)), Window(7.3, 4.6, scale, 2.5, mirrored), CROP)
    u, v = pixel_grid(CROP) / scale
    u, v = 7.3 + (u[:, ::-1] if mirrored else u), 4.6 + v
    assert left.colours[..., :2] == pytest.approx(np.dstack([u, v]), abs=0.04)
    assert left.disparity_px == pytest.approx((7.5 + 0.2 * u + 0.3 * v) * scale, abs=0.02)


def test_rescaling_invents_no_depth_between_a_board_and_the_sky(board_on_ground):
    left, _ = cut_pair(*unpack(pack(*board_on_ground)), Window(40.4, 0.3, 0.9), CROP)
    assert np.unique(left.disparity_px[:36].round(2)) == pytest.approx([0, 0.9 * 12])


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_truth_warps_one_view_of_a_crop_onto_the_other(number, mirrored):
    views = SceneStore(0, FRAME)[number][:: -1 if mirrored else 1]
    window, _ = choose_window(np.random.default_rng(number), views[0], CROP, 48, mirrored=mirrored)
    window = window._replace(x_px=5, y_px=window.y_px / 2, scale=0.8, shift_px=1.5)
    assert_truth_matches_best(*cut_pair(*views, window, CROP))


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
        assert ((near.disparity_px == 3) | (near.disparity_px > 64)).all()
        drawn += left.disparity_px.max() > 3 and near.disparity_px.max() > 64
    assert drawn > 45


def test_dots_give_a_blank_wall_a_match_at_its_disparity():
    assert_truth_matches_best(*with_dots(np.random.default_rng(0), *backdrop(CROP, 7.4)))


def test_hazards_leave_the_flat_scene_under_them_as_it_was():
    plain, hazardous = (ProceduralScenes(CROP, 48, seed=0, hazard_share=share) for share in (0, 1))
    first, again = hazardous[3].disparity_px, hazardous[3].disparity_px
    assert (first >= plain[3].disparity_px).all()
    assert (first > plain[3].disparity_px).any()
    assert np.array_equal(first, again)


def test_only_sky_and_blank_frames_have_no_distance(scenes, monkeypatch):
    rng = np.random.default_rng(0)
    samples = [with_margins(rng, scenes[index]) for index in range(40)]
    assert all(np.array_equal(each.no_distance, each.disparity_px == 0) for each in samples)
    assert any(each.no_distance.any() for each in samples)
    monkeypatch.setattr(replay, "_BLANK_FRAME_CHANCE", 1)
    assert scenes[0].no_distance.all()
    assert np.isnan(scenes[0].disparity_px).all()


def test_a_sample_is_the_same_from_an_empty_a_full_and_a_damaged_store(scenes, empty_cache):
    scenes = replace(scenes, first_scenes=1, hazard_share=1, too_near_share=1)
    first = scenes[5]
    (path,) = (empty_cache / "scenes").iterdir()
    whole = path.read_bytes()
    for content in (whole, whole[:-9], b"", whole[:999] + bytes(512) + whole[1511:]):
        path.write_bytes(content)
        assert all(map(np.array_equal, vars(scenes[5]).values(), vars(first).values()))
        assert path.read_bytes() == whole
    assert not np.array_equal(scenes[6].left, first.left)


def test_the_store_drops_the_least_recently_used_scene(empty_cache, monkeypatch):
    rendered = []
    monkeypatch.setattr(
        store, "render_scene", lambda _, n, size: rendered.append(n) or backdrop(size, 1)
    )
    bounded = SceneStore(0, CROP, max_bytes=100_000)  # two scenes
    for number in (0, 1, 0, 2, 0, 1):
        bounded[number]
        # File times can be too coarse to tell these uses apart.
        for path in (empty_cache / "scenes").iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert rendered == [0, 1, 2, 1]
    assert len(list((empty_cache / "scenes").iterdir())) == 2


def test_the_pool_grows_with_the_index_and_fits_the_store(scenes):
    assert scenes.pool(0) == range(3)
    assert scenes.pool(2 * replay.SAMPLES_PER_NEW_SCENE) == range(5)
    assert len(scenes.pool(10**8)) * len(pack(*backdrop(store.FRAME, 1))) < store.MAX_BYTES


def test_the_stores_key_covers_every_module_that_the_renderer_imports():
    names = {Path(name).name for name in store.RENDERING_MODULES}
    for name in store.RENDERING_MODULES:
        for node in ast.parse(Path(store.__file__).parent.joinpath(f"{name}.py").read_text()).body:
            if isinstance(node, ast.ImportFrom) and "data.synthetic" in node.module:
                last = node.module.split(".")[-1]
                assert (
                    {each.name for each in node.names} if last == "synthetic" else {last}
                ) <= names


def test_a_missing_renderer_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "embreex.mesh_construction", None)
    with pytest.raises(BackendError, match=r"edgestereo\[train\]"):
        Tracer([])


def test_a_recipe_feeds_and_validates_on_rendered_scenes():
    torch = pytest.importorskip("torch")
    from edgestereo.training.batches import Batches
    from edgestereo.training.ranks import Ranks
    from edgestereo.training.recipe import load_recipe
    from edgestereo.training.stereo import StereoTask

    sources = [{"kind": "rendered", "hazard_share": 0.5, "first_scenes": 1}, {"kind": "procedural"}]
    phases = [{"width": 64, "height": 64, "batch": 6}]
    recipe = load_recipe("zero-rt", sources=sources, phases=phases, validation_scenes=1)
    task, cpu = StereoTask(recipe), torch.device("cpu")
    assert task.validate(cpu).summary.endswith("on rendered scenes")
    # The worker is forked from a process that has used the renderer, and must render too.
    batch = next(Batches([task.feed(0)], Ranks(cpu), workers=1).stream())
    assert [each.shape[1:] for each in batch] == [(64, 64, 3)] * 2 + [(1, 64, 64)] * 2
    assert batch[3].dtype == torch.bool
    again = next(Batches([task.feed(0)], Ranks(cpu)).stream())
    torch.testing.assert_close(batch, again, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "source", [{"kind": "pairs", "hazard_share": 0.1}, {"kind": "procedural", "first_scenes": 9}]
)
def test_a_key_that_does_not_suit_its_source_is_refused(source):
    pytest.importorskip("torch")
    from edgestereo.training.recipe import load_recipe

    with pytest.raises(InputError, match="rendered scenes take a"):
        load_recipe("zero-rt", sources=[source])
