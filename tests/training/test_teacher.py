import numpy as np
import pytest

from edgestereo import Rig, load_rig
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model
from edgestereo.network.checkpoint import Checkpoint, save_checkpoint
from edgestereo.network.model import StereoNetwork
from edgestereo.runtime.sources.base import StereoFrame
from edgestereo.training.teacher import Teacher, left_right_consistent
from tests.geometry.support import (
    BASELINE_M,
    matrix_of,
    photograph_wall,
    stereo_cameras,
    write_opencv,
)
from tests.obstacles import with_board
from tests.support import shifted_pair, texture


@pytest.fixture(scope="module", params=["with a confidence head", "with none"])
def teacher(request, tmp_path_factory):
    model = load_model("zero-rt")
    if request.param == "with none":
        network = StereoNetwork(model.spec.model_copy(update={"confidence": None}))
        network.load_state_dict(model.module().state_dict(), strict=False)
        path = tmp_path_factory.mktemp("teacher") / "headless.safetensors"
        save_checkpoint(path, Checkpoint(network))
        model = load_model(path)
    with Teacher(model, backend="torch") as opened:
        yield opened


def test_a_raw_pair_is_labelled_with_the_walls_distance(teacher, tmp_path):
    matrix, lens = matrix_of(250), (-0.25, 0.05, 0, 0, 0)
    rig = load_rig(write_opencv(tmp_path / "rig.json", matrix, lens))
    views = [photograph_wall(camera, 1.0) for camera in stereo_cameras(matrix, lens)]
    sample = teacher.label(StereoFrame(*views, rig))
    depth_m = rig.for_frame(Size(256, 192)).focal_px * BASELINE_M / sample.disparity_px
    assert np.isfinite(depth_m).mean() > 0.7
    assert np.nanquantile(depth_m, [0.02, 0.98]) == pytest.approx(1, abs=0.05)
    # The stored views are those that the labels belong to, right into the corner.
    shift = round(float(np.nanmedian(sample.disparity_px)))
    left, right = sample.left[:32, -48:], sample.right[:32, -48 - shift : -shift]
    assert np.corrcoef(left.ravel(), right.ravel())[0, 1] > 0.9


def test_what_the_right_camera_cannot_see_has_no_label_and_no_distance(teacher):
    frame, board = with_board(texture(120, 96, seed=1), 60, left_px=240)
    sample, occluded = teacher.label(frame), np.s_[24:104, 196:234]
    assert np.nanmedian(sample.disparity_px[board]) == pytest.approx(60, abs=0.5)
    assert np.isnan(sample.disparity_px[occluded]).mean() > 0.9
    assert sample.no_distance[occluded].mean() > 0.8
    assert not (sample.no_distance & np.isfinite(sample.disparity_px)).any()


def test_a_pattern_that_is_too_near_teaches_nothing(teacher):
    squares = (np.indices((96, 200)) // 20).sum(0) % 2
    frame, board = with_board(np.uint8(30 + 190 * squares)[..., None], 215, left_px=230)
    sample = teacher.label(frame)
    assert np.isnan(sample.disparity_px[board]).all()
    assert not sample.no_distance.any()
    assert np.nanmedian(sample.disparity_px) == pytest.approx(10, abs=0.5)


def test_a_pair_with_a_problem_has_no_labels(teacher):
    rejection = teacher.label(StereoFrame(*shifted_pair()[::-1]))
    assert (rejection.is_misaligned, "swapped" in rejection.reason) == (True, True)


@pytest.mark.parametrize(("second_camera", "turns"), [("below", -1), ("above", 1)])
def test_a_vertical_rigs_labels_run_along_the_rows_of_its_views(teacher, second_camera, turns):
    rig, pair = Rig(focal_px=200, baseline_m=0.05, second_camera=second_camera), shifted_pair(10)
    sample = teacher.label(StereoFrame(*(np.rot90(view, turns) for view in pair), rig))
    assert np.array_equal([sample.left, sample.right], pair)
    assert np.nanmedian(sample.disparity_px) == pytest.approx(rig.disparity_px_at(1), abs=0.2)


def test_labels_are_in_the_pixels_of_the_shrunk_views():
    with Teacher(load_model("zero-rt"), Size(192, 96), "torch") as teacher:
        sample = teacher.label(StereoFrame(*shifted_pair(24, 384, 192)))
    assert sample.left.shape[:2] == sample.disparity_px.shape == (96, 192)
    assert np.nanmedian(sample.disparity_px) == pytest.approx(12, abs=0.3)


def test_the_left_right_check_fails_outside_the_right_view_and_where_it_is_occluded():
    left_px, right_px = np.full((2, 1, 60), 4, np.float32)
    left_px[:, 30:40], right_px[:, 20:30] = 10, 10
    failed = np.flatnonzero(~left_right_consistent(left_px, right_px))
    assert failed.tolist() == [*range(4), *range(24, 30)]
