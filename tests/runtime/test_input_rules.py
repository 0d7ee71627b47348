"""What any image, size or range must give."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import CalibrationError, DepthEstimator, InputError, ModelError, Rig
from edgestereo.formats.arrays import Size
from edgestereo.models.engine_card import SizeRange
from edgestereo.runtime.letterbox import plan_letterbox
from edgestereo.runtime.result import DEFAULT_MIN_CONFIDENCE
from tests.support import run_python, shifted_pair, succeed, texture

PAIR = shifted_pair()
GREY = [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in PAIR]
FORMS = {
    "alpha": lambda view: np.dstack([view, np.zeros(view.shape[:2], np.uint8)]),
    "16 bits": lambda view: view.astype(np.uint16) * 257,
    "16 bits, padded": lambda view: view.astype(np.uint16) << 8,
    "12 bits": lambda view: view.astype(np.uint16) << 4,
    "12 bits, stretched": lambda view: np.rint(view * (4095 / 255)).astype(np.uint16),
    "10 bits": lambda view: view.astype(np.uint16) << 2,
    "8 bits in 16": lambda view: view.astype(np.uint16),
    "big-endian": lambda view: (view.astype(np.uint16) << 4).astype(">u2"),
    "column-major": np.asfortranarray,
    "strided": lambda view: np.repeat(view, 2, axis=1)[:, ::2],
    "read-only": lambda view: np.frombuffer(view.tobytes(), np.uint8).reshape(view.shape),
}


def on_cpu(model="zero-rt", **options):
    return DepthEstimator(model, backend="onnxruntime", **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("views", [PAIR, GREY], ids=["colour", "grey"])
def test_a_scene_gives_the_same_disparity_in_each_form(estimator, views, form):
    found = estimator.estimate(*map(FORMS[form], views))
    assert np.array_equal(found.disparity_px, estimator.estimate(*views).disparity_px)


def test_grey_in_any_shape_and_beside_colour(estimator):
    expected_px = estimator.estimate(*GREY).disparity_px
    assert np.median(expected_px) == pytest.approx(10, abs=0.25)
    for left in (GREY[0][..., None], np.dstack([GREY[0]] * 3), PAIR[0]):
        assert np.array_equal(estimator.estimate(left, GREY[1]).disparity_px, expected_px)


def test_both_views_share_one_scale_and_a_stream_can_fix_it(estimator):
    dark, bright = PAIR[0].astype(np.uint16) << 1, PAIR[1].astype(np.uint16) << 4
    assert np.array_equal(estimator.estimate(dark, bright).left, PAIR[0] >> 3)
    assert np.array_equal(on_cpu(bit_depth=12).estimate(dark, dark).left, PAIR[0] >> 3)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (33, 7), (65, 97), (3000, 2), (2, 900)])
def test_any_size_comes_back_dense_at_that_size(estimator, width, height):
    result = estimator.estimate(*shifted_pair(1, width, height))
    assert result.disparity_px.shape == result.confidence.shape == (height, width)
    assert result.disparity_px.min() >= 0
    assert 0 <= result.confidence.min() <= result.confidence.max() <= 1


@pytest.mark.parametrize(
    ("left", "message"),
    [
        (PAIR[0][:-1], "192x95, but the right one is 192x96"),
        (PAIR[0] / 255, "float64"),
        (None, "NoneType"),
        ("left.png", "str"),
        (PAIR[0].transpose(2, 0, 1), r"\(3, 96, 192\)"),
        (PAIR[0][:0], "192x0"),
        (np.broadcast_to(np.uint8(0), (8193, 10**6)), "1 to 8192"),
    ],
)
def test_a_view_that_cannot_be_used_is_named(estimator, left, message):
    with pytest.raises(InputError, match=message):
        estimator.estimate(left, PAIR[1])


@pytest.mark.parametrize(
    "option",
    [
        {"size": "640"},
        {"size": (0, 5)},
        {"size": (20, 20)},
        {"size": (640.5, 480)},
        {"max_disparity": float("nan")},
        {"max_disparity": -1},
        {"min_depth_m": -1},
        {"iters": 0},
        {"bit_depth": 7},
        {"rig": "calib.txt"},
    ],
    ids=str,
)
def test_an_option_that_cannot_be_used_is_refused_at_once(option):
    with pytest.raises(InputError, match=r"Give|Resize"):
        on_cpu(**option)


def test_results_outlive_the_next_frame_and_the_cameras_buffer(estimator):
    left, right = shifted_pair(8, 160, 96)
    first = estimator.estimate(left, right)
    kept = first.disparity_px.copy(), first.confidence.copy(), left.copy()
    left[:] = 0
    estimator.estimate(left, right)
    assert all(map(np.array_equal, kept, (first.disparity_px, first.confidence, first.left)))


def test_a_fixed_size_model_answers_in_the_inputs_pixels(tmp_path):
    succeed("export", "zero-rt", "-o", path := tmp_path / "fixed.onnx", "--size", "250x130")
    with on_cpu(path) as fixed:
        for shift_px, width, height in [
            (10, 250, 130),
            (10, 120, 70),
            (30, 750, 200),
            (9, 200, 390),
        ]:
            found_px = fixed.estimate(*shifted_pair(shift_px, width, height)).disparity_px
            assert found_px.shape == (height, width)
            assert np.median(found_px) == pytest.approx(shift_px, abs=0.6)
    with pytest.raises(ModelError, match="runs at 250x130, not 640x480"):
        on_cpu(path, size="640x480")


@pytest.mark.parametrize("model", ["zero-rt", "zero"])
def test_shifts_over_the_whole_range_come_back(model):
    with on_cpu(model) as estimator:
        for shift_px in (0, 3, 45, 101, 180):
            found_px = estimator.estimate(*shifted_pair(shift_px, 512, 96)).disparity_px
            assert np.median(found_px[:, shift_px:]) == pytest.approx(shift_px, abs=0.25)


def test_a_wide_frame_keeps_a_range_of_15_percent(estimator):
    result = estimator.estimate(*shifted_pair(360, 2560, 192))
    assert result.max_disparity_px == 0.15 * 2560
    assert np.median(result.disparity_px) == pytest.approx(360, abs=1)


@pytest.mark.parametrize("model", ["zero-rt", "zero"])
def test_what_is_too_near_gets_low_confidence_and_no_depth(model):
    left, right = shifted_pair(10, 768, 192)
    near = texture(200, 128, seed=5)
    left[32:160, 450:650], right[32:160, 190:390] = near, near
    inside = np.s_[40:152, 460:640]
    rig = Rig(focal_px=500, baseline_m=0.13)
    result = on_cpu(model, rig=rig).estimate(left, right)
    assert result.nearest_measurable_m == pytest.approx(65 / 192)
    assert np.mean(result.confidence[inside] < DEFAULT_MIN_CONFIDENCE) > 0.9
    assert np.isnan(result.confident_depth_m()[inside]).mean() > 0.9
    assert np.nanmedian(result.confident_depth_m()[:, 30:150]) == pytest.approx(6.5, rel=0.03)
    for wish in ({"max_disparity": 300}, {"min_depth_m": 0.2}):
        nearer = on_cpu(model, rig=rig, **wish).estimate(left, right)
        assert np.nanmedian(nearer.confident_depth_m()[inside]) == pytest.approx(0.25, rel=0.01)


def test_depth_uses_doffs_and_intrinsics_follow_the_frame():
    rig = Rig(focal_px=1000, baseline_m=0.12, doffs_px=10, size=Size(384, 192), fit="resize")
    for size in (None, "128x64"):
        result = on_cpu(rig=rig, size=size).estimate(*PAIR)
        assert (result.rig.focal_px, result.rig.size) == (500, (192, 96))
        assert np.nanmedian(result.depth_m) == pytest.approx(500 * 0.12 / (10 + 5), rel=0.03)


def test_depth_without_a_rig_names_the_remedy(estimator):
    with pytest.raises(CalibrationError, match="load_rig"):
        _ = estimator.estimate(*PAIR).depth_m


def test_a_full_size_middlebury_pair_stays_within_4_gb():
    code = """
import re, numpy, edgestereo
view = numpy.zeros((1988, 2964, 3), numpy.uint8)
for size in (None, "2964x1988"):
    edgestereo.DepthEstimator("zero", backend="onnxruntime", size=size).estimate(view, view)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(run_python(code, check=True).stdout) * 1024 < 4e9


def test_a_network_that_would_not_fit_refuses_first(monkeypatch):
    with pytest.raises(ModelError, match="over the limit of 4 GB"):
        on_cpu(size="8192x8192")
    monkeypatch.setenv("EDGESTEREO_MEMORY_LIMIT_GB", "0.001")
    with pytest.raises(ModelError, match="smaller --size"):
        on_cpu().estimate(*PAIR)


sizes = st.builds(Size, st.integers(1, 8192), st.integers(1, 8192))
network_sizes = st.builds(Size, st.integers(64, 2000), st.integers(64, 2000))


@given(sizes, st.none() | network_sizes, st.booleans(), st.floats(0.05, 2))
def test_every_frame_fits_its_canvas_and_keeps_its_range(frame, size, fixed, max_scale):
    allowed = SizeRange.only(size) if size and fixed else None
    letterbox = plan_letterbox(frame, size=size, sizes=allowed, max_scale=max_scale)
    for resized, padded, side in zip(letterbox.resized, letterbox.padded, frame, strict=True):
        assert 1 <= resized <= min(padded, side)
    assert letterbox.resized.width <= max(1, frame.width * max_scale + 1e-3)
    assert letterbox.resized.width <= (size.width if size else 1280)
    assert letterbox.padded == size if allowed else not any(side % 32 for side in letterbox.padded)


def test_enlarging_a_map_puts_nothing_between_two_surfaces():
    letterbox = plan_letterbox(Size(256, 256), size=Size(64, 64), sizes=None, max_scale=1)
    step_px = np.where(np.arange(64) < 32, 5, 20).astype(np.float32) * np.ones((1, 64, 1), "f4")
    assert set(np.unique(letterbox.disparity_px(step_px[0]))) == {20, 80}


def test_a_nearest_depth_needs_a_rig():
    with pytest.raises(InputError, match="needs a rig"):
        on_cpu(min_depth_m=0.5).estimate(*shifted_pair())
