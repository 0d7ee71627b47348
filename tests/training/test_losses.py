import numpy as np
import pytest
import torch

from edgestereo.network.confidence import ConfidenceLogits
from edgestereo.network.cost_volume import MatchLogits
from edgestereo.network.model import TrainingOutputs
from edgestereo.training.losses import (
    compute_losses,
    disparity_loss,
    matching_loss,
    sequence_loss,
    too_far_weights,
    wide_occlusions,
)
from edgestereo.training.recipe import LossRecipe


def test_reading_too_far_costs_more():
    gt_disparity_px = torch.full((1, 1, 4, 4), 30.0)
    costs = torch.full_like(gt_disparity_px, 2.5)
    far, near, exact = (
        disparity_loss(gt_disparity_px + e, gt_disparity_px, gt_disparity_px > 0, costs)
        for e in (-9, 9, 0)
    )
    assert (float(exact), float(near)) == pytest.approx((0, np.log(10)))
    assert float(far) == pytest.approx(np.log(10) + 1.5 * np.log(5))


@pytest.mark.parametrize(("step_px", "columns"), [(50, range(70, 120)), (20, range(0))])
def test_only_a_wide_shadow_of_a_nearer_object_counts_as_occluded(step_px, columns):
    gt_disparity_px = torch.full((1, 1, 1, 200), 5.0)
    gt_disparity_px[..., 120:180] += step_px
    gt_disparity_px[..., 190:] = torch.nan
    found = wide_occlusions(gt_disparity_px).flatten().nonzero().flatten().tolist()
    # The two columns that graze the object's edge may count as seen.
    assert set(columns[2:]) <= set(found) <= set(columns)


def test_reading_too_far_costs_no_more_in_a_long_run_with_no_match():
    gt_disparity_px = torch.full((1, 1, 1, 200), 15.0)
    gt_disparity_px[..., 80:110] += 21
    gt_disparity_px[..., 160:180] += 6
    costs = too_far_weights(gt_disparity_px, 2.5).flatten()
    plain = set((costs == 1).nonzero().flatten().tolist())
    assert {*range(15), *range(61, 80)} <= plain <= {*range(15), *range(59, 80)}
    assert set(costs.tolist()) == {1, 2.5}


def test_the_matching_loss_splits_between_the_two_nearest_levels():
    chances = torch.tensor([0.1, 0.6, 0.2, 0.05, 0.025, 0.025]).view(1, 6, 1, 1).expand(1, 6, 1, 8)
    gt_disparity_px = torch.full((1, 1, 4, 32), 11.0)
    loss = matching_loss(
        MatchLogits(chances.log(), 4, 16), gt_disparity_px, torch.ones_like(gt_disparity_px), 1
    )
    assert float(loss) == pytest.approx(-0.75 * np.log(0.6) - 0.25 * np.log(0.2))


def test_the_sequence_loss_is_raft_stereos():
    gt_disparity_px, small = torch.zeros(1, 1, 4, 4), torch.ones(1, 1, 1, 1)
    estimates = [small, gt_disparity_px + 4, small, gt_disparity_px - 2, gt_disparity_px + 1]
    decay = 0.9 ** (15 / 2)
    loss = sequence_loss(estimates, gt_disparity_px, torch.ones_like(gt_disparity_px))
    assert float(loss) == pytest.approx(4 * decay**2 + 2 * decay + 1)


def confidence_gradients(gt_disparity_px, estimate_px, no_distance=False, **recipe):
    """Of the loss, for even odds of being correct and of being too near. Negative raises them."""
    full = [
        torch.full((1, 1, 4, 4), float(each))
        for each in (estimate_px, gt_disparity_px, no_distance)
    ]
    logits = ConfidenceLogits(*(torch.zeros(1, 1, n, n, requires_grad=True) for n in (4, 1)))
    matches = (MatchLogits(torch.zeros(1, 18, 1, 1), 4, 64),) * 2
    outputs = TrainingOutputs(full[:1], matches, logits)
    compute_losses(
        outputs, full[1], LossRecipe(confidence=1, **recipe), full[2] > 0
    ).confidence.backward()
    return tuple(float(each.grad.sum()) for each in logits)


def test_what_the_confidence_and_the_too_near_map_are_trained_to():
    assert confidence_gradients(30, 30) == (-0.5, 0.5)
    assert confidence_gradients(80, 80) == (0.5, -0.5), "beyond the range"
    assert confidence_gradients(0, 0, no_distance=True) == (0.5, 0.5), "sky"
    assert confidence_gradients(np.nan, 0, no_distance=True) == (0.5, 0.5), "a blank frame"
    assert confidence_gradients(np.nan, 0) == (0, 0), "no truth"
    assert confidence_gradients(30, 20, too_far_doubt=3) == (1.5, 0.5)
    assert confidence_gradients(80, 80, too_far_doubt=3) == (0.5, -1.5)
    assert confidence_gradients(80, 60, too_far_doubt=3) == (1.5, -1.5), "past the range, read far"
    assert confidence_gradients(30, 40, too_far_doubt=3) == (0.5, 0.5)
    assert confidence_gradients(0, 0, no_distance=True, no_distance_doubt=2) == (1.0, 0.5)
    assert confidence_gradients(30, 40, no_distance_doubt=2) == (0.5, 0.5)


def test_an_infinite_disparity_is_unknown_and_occludes_nothing():
    def loss(unknown_px):
        gt_px, logits = torch.full((1, 1, 4, 64), 2.0), torch.full((1, 1, 4, 64), 3.0)
        outputs = TrainingOutputs([gt_px.clone()], (), ConfidenceLogits(logits))
        gt_px[..., 60] = unknown_px
        return float(compute_losses(outputs, gt_px, LossRecipe(), gt_px < 0).confidence)

    assert loss(torch.inf) == loss(torch.nan) < 0.05
