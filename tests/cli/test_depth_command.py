import importlib.util
import json
import os
import shlex
import shutil
from unittest.mock import Mock

import cv2
import numpy as np
import plyfile
import pytest

from edgestereo.formats.images import read_image
from edgestereo.formats.maps import read_disparity, read_pfm
from tests.support import (
    MIDDLEBURY_CALIB,
    fail,
    files_under,
    invoke,
    moved,
    run_python,
    save,
    save_pair,
    shifted_pair,
    succeed,
    succeed_json,
)

FAST = "--model", "zero-rt", "--backend", "onnxruntime"
PAIR = "left.png", "right.png"
RIG = "--focal-px", 500, "--baseline-m", 0.1


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pair(tmp_path)
    (tmp_path / "calib.txt").write_text(MIDDLEBURY_CALIB)


def test_views_that_do_not_match_are_not_only_called_too_near(tmp_path):
    left, _ = shifted_pair(width=448, height=192)
    unrelated, _ = shifted_pair(width=448, height=192, seed=1)
    for right, advice in ((0 * left, "right view is black"), (unrelated, "two views of a stereo")):
        save_pair(tmp_path, (left, right))
        assert advice in succeed_json("depth", *PAIR, "-o", "out", *FAST)["pairs"][0]["warning"]


def test_a_nearest_depth_past_the_whole_scene_is_pointed_out():
    command = "depth", *PAIR, *RIG, "-o", "out", *FAST
    assert "too near" not in succeed(*command).stdout
    assert "too near" in succeed(*command, "--min-depth-m", 300).stdout


def test_a_pair_and_its_calibration_give_every_output(tmp_path):
    printed = succeed("depth", *PAIR, "--calib", "calib.txt", "-o", "out", *FAST).stdout
    assert "Nearest measurable depth: 0.30 m" in printed
    out = tmp_path / "out"
    names = [
        "cloud.ply",
        "confidence.pfm",
        "depth.pfm",
        "disparity.pfm",
        "picture.png",
        "too_near.png",
    ]
    assert files_under(out) == names
    depth_m, confidence = read_pfm(out / "depth.pfm"), read_pfm(out / "confidence.pfm")
    assert np.nanmedian(depth_m) == pytest.approx(4, rel=0.02)
    assert np.array_equal(np.isfinite(depth_m), confidence >= 0.5)
    cloud = plyfile.PlyData.read(out / "cloud.ply")["vertex"]
    rows, columns = np.nonzero(np.isfinite(depth_m))
    assert 500 * cloud["x"] / cloud["z"] + 90 == pytest.approx(columns, abs=0.01)
    assert 500 * cloud["y"] / cloud["z"] + 47 == pytest.approx(rows, abs=0.01)
    assert np.array_equal(cloud["red"], shifted_pair()[0][rows, columns, 0])


@pytest.mark.parametrize("name", ["d.pfm", "d.npy", "d.png", "D.PFM"])
def test_the_suffix_picks_the_format(tmp_path, name):
    succeed("depth", *PAIR, "-o", name, *FAST)
    assert np.median(read_disparity(tmp_path / name)) == pytest.approx(10, abs=0.25)


def test_depth_as_png_is_in_millimetres(tmp_path):
    succeed("depth", *PAIR, "-o", "z.png", "--save", "depth", "--min-confidence", 0, *RIG, *FAST)
    depth_mm = read_image(tmp_path / "z.png")
    assert depth_mm.all()
    assert np.median(depth_mm) == pytest.approx(5000, rel=0.025)


def test_a_side_by_side_image_and_a_name_that_is_not_text(tmp_path):
    both = save(tmp_path / os.fsdecode(b"caf\xe9 $(x).png"), np.hstack(shifted_pair()))
    assert "side by side" in succeed("depth", both, "-o", "a.npy", *FAST).stderr
    succeed("depth", *PAIR, "-o", "b.npy", *FAST)
    assert np.array_equal(np.load("a.npy"), np.load("b.npy"))


@pytest.fixture
def sequence(tmp_path):
    for name, shift_px in {"9": 6, "10": 14}.items():
        for side, view in zip(("left", "right"), shifted_pair(shift_px), strict=True):
            save(tmp_path / f"run/{side}/{name}.png", view)
    return tmp_path / "run"


@pytest.mark.parametrize("sources", [["run"], ["run/left", "run/right"]])
def test_a_folder_gives_a_file_for_each_pair(sequence, tmp_path, sources):
    options = "--save", "disparity", "--format", "npy"
    report = succeed_json("depth", *sources, "-o", "out", *options, *FAST)
    assert [pair["name"] for pair in report["pairs"]] == ["9", "10"]
    assert files_under(tmp_path / "out") == ["disparity/10.npy", "disparity/9.npy"]
    assert np.median(np.load("out/disparity/10.npy")) == pytest.approx(14, abs=0.25)


def test_the_frames_of_a_folder_share_one_scale(tmp_path):
    for name, bits in {"1": 1, "2": 4}.items():
        for side, view in zip(("left", "right"), shifted_pair(), strict=True):
            save(tmp_path / f"deep/{side}{name}.png", view.astype(np.uint16) << bits)
    succeed("depth", "deep", "-o", "out", "--save", "cloud", "--min-confidence", 0, *RIG, *FAST)
    dark, bright = (plyfile.PlyData.read(f"out/cloud/{name}.ply")["vertex"]["red"] for name in "12")
    assert np.array_equal(dark, bright >> 3)


def test_an_interrupted_folder_says_how_far_it_came(sequence, monkeypatch):
    writes = Mock(side_effect=[None, KeyboardInterrupt])
    monkeypatch.setattr("edgestereo.runtime.sinks.files.write_atomically", writes)
    assert "Wrote the first 1 of" in invoke("depth", sequence, "-o", "out", *FAST).stderr


def test_one_bad_pair_stops_a_folder_before_it_writes(sequence, tmp_path):
    last = sequence / "right/10.png"
    last.write_bytes(last.read_bytes()[:500])
    assert "10.png is truncated" in fail("depth", "run", "-o", "out", *FAST)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["left.png", "gone.png", "-o", "out"], "gone.png: No such file"),
        (["left.png", "odd.png", "-o", "out"], "left.png is 192x96, but odd.png is 191x96"),
        (["left.png", "calib.txt", "-o", "out"], "calib.txt is not an image"),
        (["odd.png", "-o", "out"], "odd width"),
        (["odd.png", "odd.png", "-o", "out", "--calib", "gone.txt"], "gone.txt"),
        (["both.png", "both.png", "-o", "out", "--calib", "calib.txt"], "aspect ratio"),
        ([*PAIR, "-o", "out.ply"], "needs a calibration"),
        ([*PAIR, "-o", "out.jpg"], "unknown suffix"),
        ([*PAIR, "-o", "out.pfm", "--save", "picture"], "Use .png"),
        ([*PAIR, "-o", "left.png"], "one of the inputs"),
        ([*PAIR, "-o", "left.png/out"], "Cannot write"),
        ([".", "-o", "out.pfm"], "Name a folder"),
        ([*PAIR, "-o", "out", "--focal-px", 500], "both numbers"),
        ([*PAIR, "-o", "out", "--calib", "calib.txt", *RIG], "Two calibrations"),
        ([*PAIR, "-o", "out", "--units", "mm", *RIG], "Give --calib"),
        ([*PAIR, "-o", "out", "--min-confidence", "nan"], "0 to 1"),
        ([*PAIR, "-o", "out", "--model", "zero_rt"], "zero or zero-rt"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(tmp_path, arguments, message):
    save(tmp_path / "odd.png", shifted_pair(width=191)[0])
    save(tmp_path / "both.png", np.hstack(shifted_pair()))
    before = {name: (tmp_path / name).read_bytes() for name in files_under(tmp_path)}
    assert message in fail("depth", *FAST, *arguments)
    assert {name: (tmp_path / name).read_bytes() for name in files_under(tmp_path)} == before


def test_a_png_that_would_hide_a_near_object_is_refused(tmp_path):
    save_pair(tmp_path, shifted_pair(300, 900, 128))
    assert ".pfm" in fail("depth", *PAIR, "-o", "d.png", "--max-disparity", 400, *FAST)


def test_swapped_views_give_no_distance_in_any_file_and_a_failure(tmp_path):
    save_pair(tmp_path, shifted_pair(30, 320, 240))
    assert "look swapped" in fail("depth", *PAIR[::-1], "-o", "out", *RIG, *FAST)
    assert all(np.isnan(read_pfm(tmp_path / f"out/{n}.pfm")).all() for n in ("depth", "disparity"))
    assert plyfile.PlyData.read("out/cloud.ply")["vertex"].count == 0
    assert "Warning" not in succeed("depth", *PAIR[::-1], "--swap", "-o", "out", *RIG, *FAST).stderr


def test_each_pair_of_a_folder_stands_alone(tmp_path):
    left, right = shifted_pair(10, 320, 240)
    rights = [right, moved(right, down_px=3), moved(right, down_px=12), left, right]
    for number, view in enumerate(rights):
        (
            save(tmp_path / f"run/left/{number}.png", left),
            save(tmp_path / f"run/right/{number}.png", view),
        )
    result = invoke("depth", "run", "-o", "out", "--save", "depth", "--json", *RIG, *FAST)
    assert (result.exit_code, "No distance for 2 of 5 pairs" in result.stderr) == (1, True)
    problems = [len(each["problems"]) for each in json.loads(result.stdout)["pairs"]]
    assert problems == [0, 0, 1, 1, 0]
    first, drifted, *_, last = (read_pfm(tmp_path / f"out/depth/{n}.pfm") for n in range(5))
    assert np.array_equal(first, last, equal_nan=True)
    assert np.nanmedian(drifted) == pytest.approx(5, rel=0.02)


def test_one_image_with_a_view_above_the_other(tmp_path):
    save(tmp_path / "tall.png", np.vstack(shifted_pair()))
    succeed("depth", "tall.png", "--layout", "top-bottom", "-o", "d.npy", *FAST)
    assert np.median(np.load("d.npy")) == pytest.approx(10, abs=0.25)


def test_the_environment_can_name_the_back_end(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    save_pair(tmp_path, shifted_pair())
    monkeypatch.setenv("EDGESTEREO_BACKEND", "torch")
    assert succeed_json("depth", *PAIR, "-o", "d.npy", "--model", "zero-rt")["backend"] == "torch"


def test_the_demo_prints_figures_and_a_command_that_works(tmp_path):
    printed = succeed("demo", "-o", "my demo", *FAST).stdout
    assert "Motorcycle" in printed
    first_m = read_pfm(tmp_path / "my demo/depth.pfm")
    succeed(*shlex.split(printed.partition("Next:")[2])[1:], *FAST)
    assert np.allclose(read_pfm(tmp_path / "my demo/depth.pfm"), first_m, equal_nan=True)
    assert 2 < np.nanmedian(first_m) < 4


def test_the_demo_renders_a_scene_without_scikit_image(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: n != "skimage" and find_spec(n, *a)
    )
    report = succeed_json("demo", *FAST)
    assert "rendered" in report["pair"]
    assert 0 < report["epe_px"] < 1
    monkeypatch.setattr(importlib.util, "find_spec", find_spec)
    for _ in range(2):  # over the other sample pair, and then over its own
        assert "Motorcycle" in succeed_json("demo", *FAST, "--size", "128x96")["pair"]


@pytest.mark.parametrize("name", [*PAIR, "calib.txt"])
def test_the_demo_keeps_a_file_that_it_did_not_write(name, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    shutil.copy(name, folder)
    assert f"would replace mine/{name}" in fail("demo", "-o", "mine", *FAST)
    assert files_under(folder) == [name]
    assert (folder / name).read_bytes() == (tmp_path / name).read_bytes()


def test_the_demo_keeps_a_map_that_was_put_over_its_own(tmp_path):
    succeed(*(command := ("demo", *FAST, "--size", "128x96")))
    (truth := tmp_path / "demo-output/disparity.pfm").write_bytes(b"labels")
    assert "ground truth" in fail(*command)
    assert truth.read_bytes() == b"labels"


def test_the_plain_commands_need_no_torch_and_the_rest_name_their_extra(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "skimage", "openvino", "matplotlib"]))
from edgestereo.cli.main import main
main(sys.argv[1:])
"""
    depth = "depth", *(tmp_path / name for name in PAIR), "-o", tmp_path / "out", *RIG
    assert run_python(code, *depth).returncode == 0
    assert run_python(code, "--help").returncode == 0
    for arguments, extra in [
        ((*depth, "--iters", 1, "--backend", "onnxruntime"), "train"),
        ((*depth, "--backend", "openvino"), "openvino"),
        (("train", "zero", "-o", tmp_path / "run"), "train"),
    ]:
        message = run_python(code, *arguments).stderr
        assert f"pip install 'edgestereo[{extra}]'" in message
        assert "Traceback" not in message


def test_likely_slips_are_warned_of(tmp_path):
    left, right = save_pair(tmp_path)

    def told(*arguments):
        return succeed("depth", left, *arguments, *FAST).stderr

    assert "one picture" in fail("depth", left, left, "-o", tmp_path / "d.pfm", *FAST)
    assert "--save depth" in told(right, "-o", tmp_path / "depth.png")
    told(right, *RIG, "-o", tmp_path / "out")
    assert "earlier run" in told(right, "-o", tmp_path / "out")


@pytest.mark.slow
def test_the_largest_pair_fits_in_3_gb_and_too_little_memory_is_named(tmp_path):
    for name, view in zip(("l.jpg", "r.jpg"), shifted_pair(8, 1024, 1024), strict=True):
        cv2.imwrite(name, cv2.resize(view, (8192, 8192)))
    code = """
import resource, sys
from edgestereo.cli.main import main
resource.setrlimit(resource.RLIMIT_DATA, [int(float(sys.argv.pop()))] * 2)
main(sys.argv[1:])
"""
    views, rig = (tmp_path / "l.jpg", tmp_path / "r.jpg"), ("--focal-px", 640, "--baseline-m", 0.1)
    command = (
        "depth",
        *views,
        *rig,
        "--model",
        "zero-rt",
        "--backend",
        "native",
        "-o",
        tmp_path / "o",
    )
    message = run_python(code, *command, 1e9).stderr.splitlines()[-1]
    assert message.startswith("Error: ")
    assert "Out of memory" in message
    assert run_python(code, *command, 3e9).returncode == 0
    assert np.nanmedian(read_pfm(tmp_path / "o/depth.pfm")[::64]) == pytest.approx(1, rel=0.02)
    shutil.rmtree(tmp_path / "o")


def test_one_view_above_the_other_needs_its_layout(tmp_path):
    both = save(tmp_path / "both.png", np.vstack(shifted_pair(width=256, height=128)))
    command = "depth", both, "-o", "z.npy", "--save", "depth", *RIG, *FAST
    assert "Give --layout top-bottom" in invoke(*command).stderr
    assert "Give --layout" not in succeed(*command, "--layout", "top-bottom").stderr
    assert np.nanmedian(np.load("z.npy")) == pytest.approx(5, rel=0.025)
