"""The user's ground truth as people really save it: mended, refused, or left alone."""

import logging
from functools import cache

import cv2
import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.data.datasets import training_sets
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.data.datasets.ground_truth import find_scale, gather_evidence, is_negated
from edgestereo.data.datasets.training_sets import CheckedPairs
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.formats.arrays import Size
from edgestereo.formats.maps import encode_pfm
from tests.support import save, shifted_pair, texture

WIDTH, HEIGHT = 320, 192


@cache
def scene(seed=0, near_px=30.0, width=WIDTH, height=HEIGHT):
    """A surface whose disparity rises to the right and downwards, from a sixth of `near_px`."""
    y, x = np.mgrid[:height, :width].astype("f4")
    disparity_px = near_px / 6 * (1 + 3 * x / width + 2 * y / height)
    wall = texture(width + 64, height, seed)
    left = cv2.remap(wall, x + 64 - disparity_px, y, cv2.INTER_CUBIC)
    return left, wall[:, 64:], disparity_px


def put(folder, name, left, right, values, suffix=".npy"):
    save(folder / f"left/{name}.png", left)
    save(folder / f"right/{name}.png", right)
    (path := folder / f"disparity/{name}{suffix}").parent.mkdir(exist_ok=True)
    if suffix == ".png":
        assert cv2.imwrite(str(path), np.rint(values).astype(np.uint16))
    elif suffix == ".pfm":
        path.write_bytes(encode_pfm(values))
    else:
        np.save(path, values)
    return folder


def put_scene(folder, seed, convert=lambda d: d, suffix=".npy"):
    left, right, disparity_px = scene(seed)
    return put(folder, seed, left, right, convert(disparity_px), suffix)


def read(folder, name="0"):
    return CheckedPairs(folder).read(name).disparity_px


def sparse(values, unknown):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.05, values, unknown)


@pytest.fixture(autouse=True)
def _logs(caplog):
    caplog.set_level(logging.INFO, "edgestereo")


@pytest.mark.parametrize("near_px", [3.0, 30.0, 100.0])
@pytest.mark.parametrize("unknown", [None, np.nan, np.inf])
def test_good_ground_truth_is_left_as_it_is(tmp_path, caplog, near_px, unknown):
    left, right, values = scene(0, near_px)
    values = values if unknown is None else sparse(values, np.float32(unknown))
    np.testing.assert_array_equal(read(put(tmp_path, 0, left, right, values)), values)
    assert not caplog.text


@pytest.mark.parametrize(
    ("suffix", "factor", "logged"),
    [
        (".npy", -1, "negative sign"),
        (".pfm", -1, "negative sign"),
        (".png", 16, "times 16,"),
        (".png", 64, "times 64,"),
        (".png", 100, "times 100,"),
        (".png", 1000, "times 1000,"),
        (".npy", 16, "times 16,"),
        (".npy", -16, "times 16,"),
        (".pfm", 256, "times 256,"),
        (".npy", 0.5, "times 0.5,"),
    ],
)
def test_a_common_sign_or_scale_is_mended(tmp_path, caplog, suffix, factor, logged):
    for seed in range(2):
        put_scene(tmp_path, seed, lambda d: d * factor, suffix)
    np.testing.assert_allclose(read(tmp_path), scene(0)[2], atol=1 / 31)
    assert caplog.text.count(logged) == 1


@pytest.mark.parametrize(("factor", "marker"), [(1, 0), (1, -1), (-1, 0), (16, -16)])
def test_a_marker_for_unknown_pixels_is_not_read_as_far(tmp_path, caplog, factor, marker):
    put_scene(tmp_path, 0, lambda d: sparse(d * factor, marker))
    np.testing.assert_allclose(read(tmp_path), sparse(scene(0)[2], np.nan), rtol=1e-6)
    assert "taken as unknown" in caplog.text


def test_a_map_of_markers_alone_is_not_negated():
    assert not is_negated(np.array([[-1, 0, np.nan]]))


def test_a_flat_wall_is_mended_though_its_values_could_be_depth(tmp_path):
    put(tmp_path, 0, *shifted_pair(10), np.full((96, 192), 160), ".png")
    assert (read(tmp_path) == 10).all()


def test_large_views_are_checked_in_their_own_pixels(tmp_path):
    left, right, values = (cv2.resize(each, None, fx=6, fy=6) for each in scene(0))
    put(tmp_path, 0, left, right, values * 6 * 16, ".png")
    np.testing.assert_allclose(read(tmp_path), values * 6, atol=1 / 31)


@pytest.mark.parametrize(
    ("convert", "suffix", "message"),
    [
        (lambda d: 60 / d, ".npy", "holds depth"),
        (lambda d: 60_000 / d, ".png", "holds depth"),
        (lambda d: 60 / (d + 40), ".pfm", "holds depth"),
        (lambda d: d * 0.7, ".npy", r"about 1\.4\d times its values\."),
        (lambda d: d + 20, ".npy", r"times its values, -(19|20)\.\d px"),
        (lambda d: d[::-1], ".npy", "upside down"),
        (lambda d: 20 + 15 * np.sin(d), ".npy", "does not warp"),
    ],
)
def test_what_cannot_be_mended_is_refused_with_its_cause(tmp_path, convert, suffix, message):
    with pytest.raises(InputError, match=rf"0\{suffix}.*({message})"):
        CheckedPairs(put_scene(tmp_path, 0, convert, suffix))


def test_the_right_views_disparity_is_refused(tmp_path):
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype("f4")
    left_px, right = 50 + 8 * np.sin(x / 30), texture(WIDTH, HEIGHT)
    left = cv2.remap(right, x - left_px, y, cv2.INTER_CUBIC)
    right_px = np.interp(x, (x - left_px)[0], left_px[0])
    with pytest.raises(InputError, match="belongs to the right view"):
        CheckedPairs(put(tmp_path, 0, left, right, right_px))


def test_a_scale_that_the_matches_cannot_tell_from_depth_is_refused(tmp_path):
    (left, right), values = shifted_pair(10, height=192), np.full((192, 192), 2.5)
    left[96:] = right[96:] = 128
    values[110:] = 5
    with pytest.raises(InputError, match="whether it is depth or needs a factor of 4"):
        CheckedPairs(put(tmp_path, 0, left, right, values))


def raw_view(view, k1, angles):
    """What a camera with this distortion and rotation saw, where `view` is its rectified image."""
    height, width = view.shape[:2]
    matrix = np.array([[0.7 * width, 0, width / 2], [0, 0.7 * width, height / 2], [0, 0, 1]])
    pixels = np.dstack(np.mgrid[:height, :width][::-1]).astype("f4").reshape(-1, 1, 2)
    rotation = cv2.Rodrigues(np.array(angles, float))[0]
    source = cv2.undistortPoints(pixels, matrix, np.array([k1, 0, 0, 0]), R=rotation, P=matrix)
    return cv2.remap(view, source.reshape(height, width, 2), None, cv2.INTER_LINEAR)


@pytest.mark.parametrize(
    ("angles", "message"),
    [
        ((0.02, 0, 0), r"not rectified: matching points are about \d px apart"),
        ((0.3, 0, 0.05), "not rectified"),
        ((0, 0, 0), "lens distortion"),
    ],
)
def test_raw_views_beside_rectified_ground_truth_are_refused(tmp_path, angles, message):
    left, right, values = scene(0)
    put(tmp_path, 0, raw_view(left, -0.25, (0, 0, 0)), raw_view(right, -0.25, angles), values)
    with pytest.raises(InputError, match=f"{message}.*Rectify both views"):
        CheckedPairs(tmp_path)


def test_a_small_vertical_drift_and_another_exposure_pass(tmp_path, caplog):
    left, right, values = scene(0)
    put(tmp_path, 0, left, np.roll(right, 2, 0) // 3, values)
    np.testing.assert_array_equal(read(tmp_path), values)
    assert not caplog.text


@pytest.mark.parametrize("sign", [1, -1])
def test_swapped_and_identical_views_are_refused(tmp_path, sign):
    left, right, values = scene(0)
    with pytest.raises(InputError, match="swapped"):
        CheckedPairs(put(tmp_path, 0, right, left, sign * values))
    with pytest.raises(InputError, match="one image"):
        CheckedPairs(put(tmp_path, 0, left, left, sign * values))


def featureless_views(kind):
    """Views of a wall at a disparity of 21 px, in which that match is not the evident one."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:HEIGHT, :WIDTH]
    for shift_px in (0, 21):
        view = 120 + rng.normal(0, {"blank": 0, "noisy": 12}.get(kind, 2), x.shape)
        if kind == "chessboard":
            view += 100 * np.sign(np.sin((x + shift_px) / 4) * np.sin(y / 4))
        view = (view * (1 - ((x - 160) / 400) ** 2)).clip(0, 255).astype(np.uint8)
        if kind == "overlay":
            for row in range(30, HEIGHT, 40):
                cv2.putText(view, f"cam {row * 7919} s", (9, row), 0, 1, (255,), 2)
        yield cv2.imdecode(cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 0)


@pytest.mark.parametrize("kind", ["blank", "smooth", "noisy", "chessboard", "overlay"])
def test_too_little_evidence_is_no_reason_to_refuse(tmp_path, kind):
    for name, value in enumerate([21, -21]):
        put(tmp_path, name, *featureless_views(kind), np.full((HEIGHT, WIDTH), value, "f4"))
    pairs = CheckedPairs(tmp_path)
    assert all((pairs.read(name).disparity_px == 21).all() for name in "01")


def test_exact_ground_truth_passes_among_fences_wires_and_reflections(tmp_path):
    scenes = ProceduralScenes(Size(384, 192), 64, seed=9, hazard_share=0.6, too_near_share=0.15)
    # In these, about a third or more of the matches are misled.
    for index in (20, 24, 46, 111, 126, 155):
        sample = scenes[index]
        put(folder := tmp_path / str(index), 0, sample.left, sample.right, sample.disparity_px)
        np.testing.assert_array_equal(read(folder), sample.disparity_px)


def test_a_blank_pair_takes_the_scale_of_the_pairs_beside_it(tmp_path, caplog):
    put(tmp_path, "wall", *featureless_views("smooth"), np.full((HEIGHT, WIDTH), 21 * 16), ".png")
    assert (read(tmp_path, "wall") == 21 / 16).all()
    assert "Too few points match" in caplog.text
    assert (read(put_scene(tmp_path, 0, lambda d: d * 16, ".png"), "wall") == 21).all()


def test_signs_and_file_types_may_be_mixed(tmp_path):
    kinds = [(1, ".npy"), (-1, ".npy"), (16, ".png"), (1, ".pfm")]
    for seed, (factor, suffix) in enumerate(kinds):
        put_scene(tmp_path, seed, lambda d, factor=factor: d * factor, suffix)
    pairs = CheckedPairs(tmp_path)
    for seed in range(len(kinds)):
        np.testing.assert_allclose(pairs.read(str(seed)).disparity_px, scene(seed)[2], atol=1 / 31)


def test_two_scales_in_one_file_type_are_refused_with_an_example_of_each(tmp_path):
    for seed, steps in enumerate([256, 16, 256]):
        put_scene(tmp_path, seed, lambda d, steps=steps: d * steps, ".png")
    with pytest.raises(InputError, match=r"0\.png and .*1\.png have different.* 1 and 16 "):
        CheckedPairs(tmp_path)


def test_only_the_sample_and_pairs_with_unusual_values_are_matched(tmp_path, monkeypatch):
    matched = []

    def recording(sample, path):
        matched.append(path.stem)
        return gather_evidence(sample, path)

    monkeypatch.setattr(training_sets, "_CHECKED_PAIRS", 1)
    monkeypatch.setattr(training_sets, "gather_evidence", recording)
    for seed, convert in enumerate([abs, np.negative, lambda d: d * 16, lambda d: 60 / d]):
        put_scene(tmp_path, seed, convert)
    pairs = CheckedPairs(put(tmp_path, "far", *scene(4, 6.0)))
    assert matched == ["0"]
    for _ in range(2):
        np.testing.assert_array_equal(pairs.read("1").disparity_px, scene(1)[2])
        np.testing.assert_array_equal(pairs.read("far").disparity_px, scene(4, 6.0)[2])
        with pytest.raises(InputError, match=r"2\.npy has another scale"):
            pairs.read("2")
        with pytest.raises(InputError, match=r"3\.npy holds depth"):
            pairs.read("3")
    assert matched == ["0", "far", "2", "3"]


@pytest.mark.slow
def test_each_real_pair_passes_and_its_wrong_encodings_are_recognised(data):
    scenes = [scene for benchmark in find_benchmarks(data) for scene in benchmark.scenes]
    for each in scenes:
        sample = each.read()
        known = np.isfinite(sample.disparity_px) & (sample.disparity_px > 0)
        values = np.where(known, sample.disparity_px, np.nan)
        found = gather_evidence(StereoSample(sample.left, sample.right, values), each.gt)
        assert found.agreement(found.values) > 0.8, each.name
        found = found._replace(path=each.gt.with_suffix(".npy"))
        for factor in (1, 16, 1 / 16):
            assert find_scale([found._replace(values=found.values / factor)]) == factor, each.name
        with pytest.raises(InputError, match="holds depth"):
            find_scale([found._replace(values=300 / found.values)])
    assert scenes
