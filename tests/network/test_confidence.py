"""The evidence for the confidence, its losses, and the too-near map in a result."""

import numpy as np
import pytest
import torch

from edgestereo import DepthEstimator, Rig
from edgestereo.network.confidence import ConfidenceLogits, photometric_evidence
from edgestereo.network.model import TrainingOutputs, stack_views
from edgestereo.network.volume import MatchLogits
from edgestereo.training.losses import compute_losses
from edgestereo.training.recipe import LossRecipe
from tests.support import shifted_pair, texture


def test_the_residual_shows_a_wire_but_not_a_difference_in_exposure():
    left, right = (view // 2 for view in shifted_pair(10, width=96, height=32))
    left[:, 60:62] = 255
    views = stack_views(torch.from_numpy(left[None]), torch.from_numpy(right[None] + 40))
    residual, contrast = photometric_evidence(views, torch.full((1, 1, 32, 96), 10.0))[0]
    assert residual[:, 60:62].min() > 0.9
    assert residual[:, 20:52].max() < 0.001
    assert contrast[:, 20:52].mean() > 0.3


def confidence_gradients(gt_disparity_px, estimate_px, no_distance=False, **recipe):
    """Of the loss, for even odds of being correct and of being too near. Negative raises them."""
    full = [
        torch.full((1, 1, 4, 4), float(each))
        for each in (estimate_px, gt_disparity_px, no_distance)
    ]
    logits = ConfidenceLogits(*(torch.zeros(1, 1, n, n, requires_grad=True) for n in (4, 1)))
    matches = (MatchLogits(torch.zeros(1, 18, 1, 1), 4, 64),) * 2
    trace = TrainingOutputs(full[:1], matches, logits)
    compute_losses(
        trace, full[1], LossRecipe(confidence=1, **recipe), full[2] > 0
    ).confidence.backward()
    return tuple(float(each.grad.sum()) for each in logits)


def test_what_the_confidence_and_the_too_near_map_are_taught():
    assert confidence_gradients(30, 30) == (-0.5, 0.5)
    assert confidence_gradients(80, 80) == (0.5, -0.5), "beyond the range"
    assert confidence_gradients(0, 0, no_distance=True) == (0.5, 0.5), "sky"
    assert confidence_gradients(np.nan, 0, no_distance=True) == (0.5, 0.5), "a blank frame"
    assert confidence_gradients(np.nan, 0) == (0, 0), "no truth"
    assert confidence_gradients(30, 20, too_far_doubt=3) == (1.5, 0.5)
    assert confidence_gradients(80, 80, too_far_doubt=3) == (0.5, -1.5)
    assert confidence_gradients(30, 40, too_far_doubt=3) == (0.5, 0.5)


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
@pytest.mark.parametrize("size", [None, "448x160"])
def test_a_board_nearer_than_the_range_is_marked_and_has_no_depth(backend, size):
    left, right = shifted_pair(8, width=896, height=320)
    disparity_px = 230 if size is None else 450
    left[60:260, 480:780] = right[60:260, 480 - disparity_px : 780 - disparity_px] = texture(
        300, 200, 1
    )
    rig = Rig(focal_px=500, baseline_m=0.1)
    result = DepthEstimator("zero-rt", rig=rig, backend=backend, size=size).estimate(left, right)
    assert (result.too_near.dtype, result.too_near.shape) == (bool, (320, 896))
    assert result.too_near[60:260, 480:780].mean() > 0.8
    assert result.too_near[:40].mean() < 0.01
    assert np.isnan(result.depth_m[result.too_near]).all()
    assert result.confidence[result.too_near].max() < 0.5
