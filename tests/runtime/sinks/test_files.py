"""Saving the rectified views, and keeping the user's own files."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgestereo import OutputError, load_rig
from edgestereo.formats.images import read_image
from edgestereo.formats.maps import encode_pfm
from edgestereo.runtime.sinks.files import open_file_sink
from tests.geometry.support import (
    FRAME,
    matrix_of,
    measure_m,
    photograph_wall,
    stereo_cameras,
    write_opencv,
)
from tests.live_support import QUICK, RIG, banded_result
from tests.support import (
    fail,
    files_under,
    moved,
    save,
    save_pair,
    shifted_pair,
    succeed,
    succeed_json,
)

BARREL = (-0.2, 0.05, 0, 0, 0)
RECTIFIED = "--save", "rectified", *QUICK


@pytest.mark.parametrize("is_folder", [False, True])
def test_the_output_is_a_pair_folder_with_its_rig(tmp_path, is_folder):
    raw, out = tmp_path / "raw", tmp_path / "out"
    views = save_pair(raw, [photograph_wall(e, 1) for e in stereo_cameras(matrix_of(250), BARREL)])
    calib = write_opencv(tmp_path / "raw.json", matrix_of(250), BARREL, image_size=FRAME)
    succeed("depth", *([raw] if is_folder else views), "--calib", calib, "-o", out, *RECTIFIED)
    end = "/pair" * is_folder
    assert files_under(out) == [f"guides{end}.png", f"left{end}.png", "rig.yaml", f"right{end}.png"]
    rig = load_rig(out / "rig.yaml")
    assert not rig.is_raw
    again = out / f"left{end}.png", out / f"right{end}.png", "--calib", out
    command = "depth", *again, *QUICK, "--save", "depth", "-o", tmp_path / "depth.npy"
    assert measure_m(command) == pytest.approx(1, rel=0.02)
    (gt := out / f"disparity{end}.pfm").parent.mkdir(exist_ok=True)
    gt.write_bytes(encode_pfm(np.full(FRAME[::-1], rig.disparity_px_at(1), "f4")))
    (scored,) = succeed_json("eval", out, "--no-baseline", *QUICK)["sets"]
    assert scored["model"]["all"]["epe_px"] < 0.5


def test_saved_views_with_margins_give_no_distance_by_default(tmp_path):
    raw, out, plain = tmp_path / "raw", tmp_path / "out", tmp_path / "plain"
    save_pair(raw, [photograph_wall(e, 1) for e in stereo_cameras(matrix_of(250), BARREL)])
    calib = write_opencv(tmp_path / "raw.json", matrix_of(250), BARREL, image_size=FRAME)
    command = "depth", raw, "--calib", calib, *RECTIFIED
    succeed(*command, "-o", plain)
    succeed(*command, "--full-fov", "-o", out)
    assert load_rig(out / "rig-with-margins.yaml").focal_px < load_rig(plain / "rig.yaml").focal_px
    assert "needs a calibration" in fail("depth", out, "--save", "depth", "-o", tmp_path / "again")
    assert "not the rig" in fail(*command, "--full-fov", "-o", plain)
    assert "not the rig" in fail(*command, "-o", out)


def test_a_pair_with_a_problem_is_saved_for_a_look(tmp_path):
    left, right = shifted_pair(width=256, height=192)
    views, out = save_pair(tmp_path, (left, moved(right, down_px=8))), tmp_path / "out"
    assert "unrectified" in fail("depth", *views, "-o", out, *RECTIFIED)
    assert np.array_equal(read_image(out / "right.png"), read_image(views[1]))
    lines = (read_image(out / "guides.png") == (0, 255, 96)).all(axis=(1, 2))
    assert lines.sum() == 16


def test_no_other_views_and_no_other_rig_are_replaced(tmp_path):
    def refusal(*arguments):
        return fail("depth", *arguments, *RECTIFIED)

    raw, out = save_pair(tmp_path / "raw")[0].parent, tmp_path / "out"
    assert "holds other views" in refusal(raw, "-o", raw)
    assert "Name a folder" in refusal(raw, "-o", tmp_path / "a.png")
    for _ in range(2):
        succeed("depth", raw, *RIG, "-o", out, *RECTIFIED)
    before = {name: (out / name).read_bytes() for name in files_under(out)}
    assert "one of the inputs" in refusal(out, *RIG, "-o", out)
    assert "not the rig" in refusal(raw, "--swap", "--focal-px", 400, *RIG[2:], "-o", out)
    assert before == {name: (out / name).read_bytes() for name in files_under(out)}
    assert files_under(raw) == ["left.png", "right.png"]


@pytest.mark.parametrize("name", ["disparity/pair.pfm", "disparity/pair.png", "disparity.pfm"])
def test_ground_truth_beside_the_pairs_is_not_replaced(tmp_path, name):
    views = save_pair(tmp_path)
    command = "depth", *([tmp_path] if "/" in name else views), "-o", tmp_path, *QUICK
    (truth := tmp_path / name).parent.mkdir(exist_ok=True)
    truth.write_bytes(b"labels")
    (tmp_path / "confidence").mkdir()
    assert "ground truth" in fail(*command)
    succeed(*command, "--save", "picture")
    assert truth.read_bytes() == b"labels"
    truth.unlink()
    for _ in range(2):
        succeed(*command)


@pytest.mark.parametrize("name", ["disparity/pair.pfm", "disparity.pfm", "depth/pair.pfm"])
def test_a_copied_folders_outputs_are_replaced_but_not_a_file_put_over_one(tmp_path, name):
    def command(folder):
        views = [folder] if "/" in name else [folder / "left.png", folder / "right.png"]
        return "depth", *views, *RIG, "-o", folder, *QUICK

    save_pair(first := tmp_path / "first")
    succeed(*command(first), "--save", name.split("/")[0].removesuffix(".pfm"))
    succeed(*command(first))
    succeed(*command(copy := shutil.copytree(first, tmp_path / "copy")))
    own = copy / name
    assert own.exists()
    own.write_bytes(b"labels")
    assert f"{own} may be" in fail(*command(copy))
    assert own.read_bytes() == b"labels"


def test_a_map_beside_inputs_of_any_name_is_not_replaced(tmp_path):
    views = [save(tmp_path / f"im{side}.png", view) for side, view in enumerate(shifted_pair())]
    (truth := tmp_path / "disparity.pfm").write_bytes(b"labels")
    assert "ground truth" in fail("depth", *views, "-o", tmp_path, "--save", "disparity", *QUICK)
    assert truth.read_bytes() == b"labels"


def test_a_recordings_frames_are_not_replaced(tmp_path):
    for side, view in zip(("left", "right"), shifted_pair(), strict=True):
        save(tmp_path / f"pairs/{side}/000000.png", view)
    succeed("live", tmp_path / "pairs", *RIG, "--record", recording := tmp_path / "out", *QUICK)
    before = (recording / "depth/000000.png").read_bytes()
    other_rig = "--focal-px", 400, *RIG[2:]
    command = "depth", tmp_path / "pairs", *other_rig, "--format", "png", "-o", recording, *QUICK
    assert "your own data" in fail(*command)
    assert (recording / "depth/000000.png").read_bytes() == before


def test_one_folder_is_not_given_the_views_of_two_rigs(tmp_path):
    sink = open_file_sink(str(tmp_path), has_rig=True, kinds=["rectified"], many_pairs=True)
    sink.write(first := replace(banded_result(), name="1"))
    with pytest.raises(OutputError, match="changes at 2"):
        sink.write(replace(first, name="2", rig=replace(first.rig, focal_px=400)))
    assert load_rig(tmp_path / "rig.yaml").focal_px == 500


def test_a_vertical_rig_is_saved_as_one_and_its_guides_are_columns(tmp_path):
    result = banded_result()
    result = replace(result, rig=replace(result.rig, second_camera="below"), name="1")
    open_file_sink(str(tmp_path), has_rig=True, kinds=["rectified"]).write(result)
    lines = (read_image(tmp_path / "guides.png") == (0, 255, 96)).all(axis=(0, 2))
    assert (lines.sum(), load_rig(tmp_path / "rig.yaml").second_camera) == (16, "below")
