"""The bundled weights on real photographs, which they were never trained on."""

from functools import cache

import cv2
import pytest

from edgestereo import DepthEstimator
from edgestereo.data.benchmarks import find_benchmarks
from edgestereo.data.demo_pair import motorcycle
from edgestereo.data.metrics import measure_errors
from edgestereo.evaluation.scoring import estimator_method, mean_scores, score_scenes, sgbm_method
from edgestereo.export.conversion import ExportOptions, convert
from edgestereo.export.half import emulate_half
from edgestereo.export.opening import open_model
from edgestereo.formats.card import encode_onnx
from edgestereo.weights import BUNDLED_MODELS

# EPE and bad rate, a tenth above what the weights give.
MOTORCYCLE_LIMITS = {"zero": (1.46, 7.3), "zero-rt": (1.5, 8.2)}
SGBM_SCORES = {
    "KITTI 2015": (1.34, 6.40),
    "KITTI 2012": (1.58, 5.68),
    "ETH3D": (1.52, 10.86),
    "Middlebury": (4.01, 16.43),
}


def scores(data, method):
    sets = find_benchmarks(data)
    return {each.protocol.name: mean_scores(score_scenes(each, method)).headline for each in sets}


@cache
def model_scores(data, model, backend="onnxruntime", precision=None):
    with DepthEstimator(model, backend=backend, precision=precision) as estimator:
        return scores(data, estimator_method(estimator))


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
    for name, errors in scores(data, sgbm_method).items():
        assert errors[:2] == pytest.approx(SGBM_SCORES[name], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_it_beats_sgbm_on_every_set(data, model):
    for name, (epe_px, bad_percent) in SGBM_SCORES.items():
        assert model_scores(data, model)[name].epe_px < epe_px
        assert model_scores(data, model)[name].bad_percent < bad_percent


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "cost_px"), [("fp16", 0.02), ("int8", 0.1)])
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_a_lower_precision_costs_little(data, model, precision, cost_px, tmp_path):
    graph, card, _ = convert(open_model(model), ExportOptions(precision))
    (path := tmp_path / "rounded.onnx").write_bytes(encode_onnx(emulate_half(graph), card))
    for name, errors in model_scores(data, path).items():
        assert errors != model_scores(data, model)[name]
        assert errors.epe_px - model_scores(data, model)[name].epe_px <= cost_px
