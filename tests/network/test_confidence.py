"""The photometric evidence, and the too-near map in a result."""

import numpy as np
import pytest
import torch

from edgestereo import DepthEstimator, Rig
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.network.confidence import photometric_evidence
from edgestereo.network.model import stack_views
from tests.support import (
    shifted_pair,
    texture,
)


def test_the_residual_shows_a_wire_but_not_a_difference_in_exposure():
    left, right = (view // 2 for view in shifted_pair(10, width=96, height=32))
    left[:, 60:62] = 255
    views = stack_views(torch.from_numpy(left[None]), torch.from_numpy(right[None] + 40))
    residual, contrast = photometric_evidence(views, torch.full((1, 1, 32, 96), 10.0))[0]
    assert residual[:, 60:62].min() > 0.9
    assert residual[:, 20:52].max() < 0.001
    assert contrast[:, 20:52].mean() > 0.3


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
@pytest.mark.parametrize("size", [None, "448x160"])
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_a_board_nearer_than_the_range_is_marked_and_has_no_depth(model, backend, size):
    left, right = shifted_pair(8, width=896, height=320)
    disparity_px = 230 if size is None else 450
    left[60:260, 480:780] = right[60:260, 480 - disparity_px : 780 - disparity_px] = texture(
        300, 200, 1
    )
    rig = Rig(focal_px=500, baseline_m=0.1)
    result = DepthEstimator(model, rig=rig, backend=backend, size=size).estimate(left, right)
    assert (result.too_near.dtype, result.too_near.shape) == (bool, (320, 896))
    assert result.too_near[60:260, 480:780].mean() > 0.8
    assert result.too_near[:40].mean() < 0.01
    assert np.isnan(result.depth_m[result.too_near]).all()
    assert result.confidence[result.too_near].max() < 0.5
