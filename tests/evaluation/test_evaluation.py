import shutil

import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.data.metrics import mean_errors, measure_errors, most_confident, near_depth_edges
from edgestereo.evaluation.sgbm import fill_holes
from edgestereo.formats.maps import encode_pfm
from tests.support import MIDDLEBURY_CALIB, fail, save, shifted_pair, succeed, succeed_json

FAST = "--model", "zero-rt", "--backend", "onnxruntime"
# The pair's disparity is 10. The truth is 20 in the top quarter, which is marked as occluded.
VISIBLE = np.arange(96)[:, None] * np.ones(192) >= 24
TRUTH_PX = np.where(VISIBLE, 10, 20).astype(np.float32)


def write_kitti(folder, names):
    images = [*shifted_pair(), TRUTH_PX * 256, TRUTH_PX * 256 * VISIBLE]
    for name, image in zip(names, images, strict=True):
        if name:
            save(
                folder / name / "000000_10.png",
                image if image.ndim == 3 else image.astype(np.uint16),
            )
    save(folder / names[0] / "000000_11.png", images[0])


def write_scene(folder, truth_folder=None, calibration=MIDDLEBURY_CALIB):
    for name, view in zip(("im0.png", "im1.png"), shifted_pair(), strict=True):
        save(folder / name, view)
    (folder / "calib.txt").write_text(calibration)
    save((truth_folder or folder) / "mask0nocc.png", np.where(VISIBLE, 255, 128).astype(np.uint8))
    ((truth_folder or folder) / "disp0GT.pfm").write_bytes(encode_pfm(TRUTH_PX))


def test_the_metrics_are_the_benchmarks():
    gt_disparity_px = np.array([[10, 100, 10, 10, np.inf, np.nan]], np.float32)
    found_px = np.array([[14, 104, 13, 10, 0, 0]], np.float32)
    assert measure_errors(found_px, gt_disparity_px, 3) == (2.75, 50, 25)
    assert measure_errors(found_px, gt_disparity_px, 3, gt_disparity_px > 50) == (4, 100, 0)
    assert mean_errors([(1, 10, 0), None, (3, 30, 2)]) == (2, 20, 1)


def test_a_step_is_an_edge_for_three_pixels_and_a_slope_is_none():
    sloped_px = TRUTH_PX + np.arange(192, dtype=np.float32) * 0.6
    assert np.array_equal(np.flatnonzero(near_depth_edges(sloped_px).any(1)), range(21, 27))
    sloped_px[1::2] = np.nan
    assert np.array_equal(np.flatnonzero(near_depth_edges(sloped_px).any(1)), [22, 24])


def test_the_confident_share_is_of_the_pixels_with_truth():
    gt_disparity_px = np.array([[5] * 10 + [np.inf] * 10], np.float32)
    kept = most_confident(np.linspace(0, 1, 20)[None], gt_disparity_px)
    assert np.array_equal(np.flatnonzero(kept), range(2, 10))


def test_holes_take_the_farther_side():
    holed_px = np.array([[-1, 9, -1, -1, 4, -1], [-1] * 6], np.float32)
    assert fill_holes(holed_px).tolist() == [[9, 9, 4, 4, 4, 4], [0] * 6]


def test_each_set_is_recognised_under_any_name_and_scored_by_region(tmp_path):
    write_kitti(tmp_path / "a/training", ["image_2", "image_3", "disp_occ_0", "disp_noc_0"])
    write_kitti(tmp_path / "b", ["colored_0", "colored_1", "disp_occ", "disp_noc"])
    write_scene(tmp_path / "c/x/trainingH/Piano")
    write_scene(tmp_path / "d/two_view/forest", tmp_path / "d/two_view_gt/forest")
    write_scene(tmp_path / "e/forest", calibration=MIDDLEBURY_CALIB.replace("=32", "=192"))
    sets = succeed_json("eval", tmp_path, *FAST)["sets"]
    names = [("KITTI 2015", 3), ("KITTI 2012", 3), ("Middlebury", 2), ("ETH3D", 1), ("ETH3D", 1)]
    assert [(each["name"], each["bad_px"]) for each in sets] == names
    for scores in (each[method] for each in sets for method in ("model", "sgbm")):
        assert scores["all"]["epe_px"] == pytest.approx(2.5, abs=0.4)
        assert scores["all"]["d1_percent"] == pytest.approx(25, abs=3)
        assert scores["non_occluded"]["epe_px"] < 0.4
        assert scores["near_edges"]["d1_percent"] == pytest.approx(50, abs=3)
    assert [sets[0][method]["most_confident"] is None for method in ("model", "sgbm")] == [0, 1]
    assert len(find_benchmarks(tmp_path / "c/x/trainingH/Piano")[0].scenes) == 1


def test_truth_without_occluded_pixels_is_not_passed_off_as_all(tmp_path):
    write_kitti(tmp_path, ["image_0", "image_1", None, "disp_noc"])
    (only,) = succeed_json("eval", tmp_path, "--no-baseline", *FAST)["sets"]
    assert only["model"]["all"] is None
    assert "sgbm" not in only
    assert "no occluded pixels" in succeed("eval", tmp_path, *FAST).stdout


def test_an_incomplete_set_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no KITTI"):
        find_benchmarks(tmp_path)
    write_scene(tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    (tmp_path / "two/disp0GT.pfm").write_bytes(encode_pfm(TRUTH_PX[::2, ::2]))
    assert "disp0GT.pfm is 96x48" in fail("eval", tmp_path, *FAST)
    (tmp_path / "two/disp0GT.pfm").unlink()
    assert "two has no disp0GT.pfm" in fail("eval", tmp_path, *FAST)
