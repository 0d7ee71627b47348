"""The bundled weights on real photographs, which they were never trained on."""

from functools import cache

import cv2
import numpy as np
import pytest

from edgestereo import DepthEstimator
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.data.demo_pair import motorcycle
from edgestereo.data.metrics import measure_errors
from edgestereo.evaluation.scoring import estimator_method, mean_scores, score_scenes, sgbm_method
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.half import emulate_half
from edgestereo.export.rewriting import convert
from edgestereo.formats.arrays import size_of
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import encode_onnx

# EPE and bad rate, at most a tenth above what the weights give.
MOTORCYCLE_LIMITS = {"zero": (1.01, 5.85), "zero-rt": (1.1, 6.25)}
SGBM_SCORES = {
    "KITTI 2015": (1.34, 6.40),
    "KITTI 2012": (1.58, 5.68),
    "ETH3D": (1.52, 10.86),
    "Middlebury": (4.01, 16.43),
}


def scores(data, method):
    sets = find_benchmarks(data)
    return {each.protocol.name: mean_scores(score_scenes(each, method)) for each in sets}


def in_grey(left, right):
    return [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in (left, right)]


def darker(left, right):
    return left, cv2.convertScaleAbs(right, alpha=0.8)


def unevenly_lit(left, right):
    gains = cv2.resize(np.array([[0.7, 1.2, 0.9], [1.1, 0.8, 1.3]]), size_of(right))
    return left, cv2.convertScaleAbs(right * gains[..., None])


def half_a_row_lower(left, right):
    lower = np.array([[1, 0, 0], [0, 1, 0.5]])
    return left, cv2.warpAffine(right, lower, size_of(right), borderMode=cv2.BORDER_REPLICATE)


@cache
def model_scores(data, model, fault=lambda *views: views, **options):
    with DepthEstimator(model, backend="onnxruntime", **options) as estimator:

        def method(left, right, range_px):
            return estimator_method(estimator)(*fault(left, right), range_px)

        return scores(data, method)


@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_motorcycle_at_its_own_size_and_four_times_that(model):
    sample = motorcycle().sample
    large = [
        cv2.resize(v, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
        for v in (sample.left, sample.right)
    ]
    with DepthEstimator(model, backend="onnxruntime") as estimator:
        found_px = estimator.estimate(sample.left, sample.right).disparity_px
        large_px = estimator.estimate(*large).disparity_px
    errors = measure_errors(found_px, sample.disparity_px, 2)
    assert errors.epe_px < MOTORCYCLE_LIMITS[model][0]
    assert errors.bad_percent < MOTORCYCLE_LIMITS[model][1]
    large_truth_px = 4 * sample.disparity_px.repeat(4, 0).repeat(4, 1)
    assert measure_errors(large_px, large_truth_px, 2).epe_px <= 6 * errors.epe_px


@pytest.mark.slow
def test_the_baseline_is_as_strong_as_it_should_be(data):
    for name, found in scores(data, sgbm_method).items():
        assert found.headline[:2] == pytest.approx(SGBM_SCORES[name], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_it_beats_sgbm_on_every_set(data, model):
    for name, (epe_px, bad_percent) in SGBM_SCORES.items():
        assert model_scores(data, model)[name].headline.epe_px < epe_px
        assert model_scores(data, model)[name].headline.bad_percent < bad_percent


@pytest.mark.slow
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_keeping_the_confident_pixels_halves_the_bad_rate(data, model):
    for found in model_scores(data, model).values():
        assert found.most_confident.bad_percent <= found.headline.bad_percent / 2


@pytest.mark.slow
@pytest.mark.parametrize("fault", [in_grey, darker, unevenly_lit, half_a_row_lower])
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_a_cameras_fault_adds_at_most_a_fifth_to_the_bad_rate(data, model, fault):
    for name, found in model_scores(data, model, fault).items():
        clean = model_scores(data, model)[name]
        assert found.headline.bad_percent <= 1.2 * clean.headline.bad_percent, name


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "cost_px"), [("fp16", 0.02), ("int8", 0.1)])
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_a_lower_precision_costs_little(data, model, precision, cost_px, tmp_path):
    graph, card, _ = convert(load_model(model), ExportOptions(precision))
    (path := tmp_path / "rounded.onnx").write_bytes(encode_onnx(emulate_half(graph), card))
    for name, found in model_scores(data, path).items():
        exact = model_scores(data, model)[name].headline
        assert found.headline != exact
        assert found.headline.epe_px - exact.epe_px <= cost_px
