"""The disparity, matching and confidence losses. `gt_px` is the ground-truth disparity."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from edgestereo.network.cost_volume import MatchLogits
from edgestereo.network.model import TrainingOutputs
from edgestereo.training.ranks import mean_over_ranks
from edgestereo.training.recipe import LossRecipe

# The confidence target falls from 1 to 0 between these errors.
_CORRECT_PX, _WRONG_PX = 1.0, 3.0
# An obstacle whose disparity is this much too small reads 20% too far.
_DANGEROUS_FRACTION = 1 / 6
# A wide occlusion looks like a surface that is too near, so its confidence target is 0.
_WIDE_OCCLUSION_PX = 33
# An unmatched run this long is mostly background, where a bias towards near fattens objects.
_UNMATCHED_RUN_PX = 11
# As in RAFT-Stereo: the first estimate's weight relative to the last, for any number of them.
_FIRST_ESTIMATE_WEIGHT, _MAX_GT_PX = 0.9**15, 700


class Losses(NamedTuple):
    disparity: Tensor
    matching: Tensor
    confidence: Tensor


def _cell_samples(full: Tensor, stride: int) -> Tensor:
    """Sample four pixels around each cell's centre: (B, 1, H, W) -> (B, 4, H / s, W / s).

    Averaging instead would invent a depth between two surfaces where a cell straddles an edge.
    """
    if stride == 1:
        return full
    offsets = (stride // 4, stride - 1 - stride // 4)
    return torch.cat([full[..., y::stride, x::stride] for y in offsets for x in offsets], 1)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    # DDP averages the ranks' gradients, and one rank may have far fewer valid pixels.
    return (values * weights).sum() / mean_over_ranks(weights.sum()).clamp(min=1)


def disparity_loss(
    estimate_px: Tensor, gt_px: Tensor, valid_mask: Tensor, too_far: Tensor
) -> Tensor:
    """Return the mean log(1 + error). `too_far` weights underestimates at each pixel."""
    stride = gt_px.shape[3] // estimate_px.shape[3]
    error_px = estimate_px.float() - _cell_samples(gt_px, stride)
    penalty = (_cell_samples(too_far, stride) - 1) * ((-error_px).clamp(min=1).add(1) / 2).log()
    cost = error_px.abs().log1p() + penalty
    return _weighted_mean(cost, _cell_samples(valid_mask, stride))


def sequence_loss(estimates_px: list[Tensor], gt_px: Tensor, valid_mask: Tensor) -> Tensor:
    """Return RAFT-Stereo's L1 loss over the full-size estimates, weighting later ones more."""
    full = [each for each in estimates_px if each.shape == gt_px.shape]
    decay = _FIRST_ESTIMATE_WEIGHT ** (1 / max(1, len(full) - 1))
    errors_px = [_weighted_mean((each.float() - gt_px).abs(), valid_mask) for each in full]
    return torch.stack([decay**age * each for age, each in enumerate(errors_px[::-1])]).sum()


def matching_loss(
    match: MatchLogits, gt_px: Tensor, valid_mask: Tensor, foreground_weight: float
) -> Tensor:
    """Return the cross-entropy with the true disparity, split between its two nearest levels."""
    stride = gt_px.shape[3] // match.logits.shape[3]
    in_frame = _right_column_px(gt_px) >= 0
    samples_px = _cell_samples(gt_px, stride)
    weights = _cell_samples(valid_mask * in_frame, stride)
    in_front = samples_px > samples_px.mean(1, keepdim=True) + match.level_px / 2
    level = ((match.max_disparity_px - samples_px) / match.level_px).clamp(min=0)
    below = level.floor()
    log_probabilities = match.logits.float().log_softmax(1)
    low, high = (log_probabilities.gather(1, below.long() + step) for step in (0, 1))
    weights = weights * (1 + (foreground_weight - 1) * in_front)
    return _weighted_mean(-low.lerp(high, level - below), weights)


def _right_column_px(gt_px: Tensor) -> Tensor:
    return torch.arange(gt_px.shape[3], device=gt_px.device) - gt_px


def _occluded(gt_px: Tensor) -> Tensor:
    """Return True where a nearer surface occludes the pixel in the right view."""
    right_px = _right_column_px(gt_px)
    leftmost_after_px = right_px.nan_to_num(torch.inf).flip(3).cummin(3).values.flip(3)
    return right_px > leftmost_after_px + 1


def _long_runs(mask: Tensor, length_px: int) -> Tensor:
    """Return 1 where `mask` holds for at least `length_px` along a row, and 0 elsewhere."""

    def counts(values: Tensor, outside: int) -> Tensor:
        # A running sum is several times faster than pooling with so long a kernel.
        sums = F.pad(values, (length_px // 2 + 1, length_px // 2), value=outside).cumsum(3)
        return sums[..., length_px:] - sums[..., :-length_px]

    middles = counts(mask.float(), outside=1) == length_px
    return (counts(middles.float(), outside=0) > 0).float()


def wide_occlusions(gt_px: Tensor) -> Tensor:
    return _long_runs(_occluded(gt_px), _WIDE_OCCLUSION_PX)


def too_far_weights(gt_px: Tensor, cost: float) -> Tensor:
    """Return `cost` at each pixel, but 1 in long runs that have no match in the right view."""
    unmatched = _occluded(gt_px) | (_right_column_px(gt_px) < 0)
    return cost - (cost - 1) * _long_runs(unmatched, _UNMATCHED_RUN_PX)


def too_near_loss(
    logits: Tensor, beyond_range: Tensor, supervised: Tensor, miss_cost: float
) -> Tensor:
    """Return the cross-entropy, in which a miss costs `miss_cost` times a false alarm."""
    stride = supervised.shape[3] // logits.shape[3]
    target = _cell_samples(beyond_range, stride)
    cost = F.binary_cross_entropy_with_logits(logits.expand_as(target), target, reduction="none")
    return _weighted_mean(cost * (1 + (miss_cost - 1) * target), _cell_samples(supervised, stride))


def compute_losses(
    outputs: TrainingOutputs, gt_px: Tensor, recipe: LossRecipe, no_distance: Tensor
) -> Losses:
    """Return the losses, each multiplied by its weight in the recipe.

    Args:
        gt_px: (B, 1, H, W) disparity, not finite where unknown.
        no_distance: (B, 1, H, W), True where there is nothing to measure, as in blank sky.
    """
    known = gt_px.isfinite()
    # A PFM marks unknown pixels as infinite, which would occlude all that is left of them.
    gt_px = torch.where(known, gt_px, torch.nan)
    occluded, too_far = wide_occlusions(gt_px), too_far_weights(gt_px, recipe.too_far_cost)
    gt_px = torch.where(known, gt_px, 0).clamp(min=0)
    range_px = outputs.match_logits[0].max_disparity_px if outputs.match_logits else torch.inf
    valid_mask = (known & (gt_px <= range_px) & (gt_px < _MAX_GT_PX)).float()
    *earlier, output_px = outputs.estimates_px

    if recipe.kind == "sequence":
        disparity = sequence_loss(outputs.estimates_px, gt_px, valid_mask)
    else:
        disparity = disparity_loss(output_px, gt_px, valid_mask, too_far)
        for estimate_px in earlier:
            loss = disparity_loss(estimate_px, gt_px, valid_mask, too_far)
            disparity = disparity + recipe.earlier_estimates * loss

    matching = confidence = gt_px.new_zeros(())
    if outputs.match_logits:
        coarse, fine = outputs.match_logits
        coarse_loss = matching_loss(coarse, gt_px, valid_mask, recipe.too_far_cost)
        fine_loss = matching_loss(fine, gt_px, valid_mask, 1)
        matching = recipe.coarse_matching * coarse_loss + recipe.fine_matching * fine_loss
    if (logits := outputs.confidence_logits) is not None:
        supervised = (known | no_distance).float()
        reliable = valid_mask * (1 - occluded) * ~no_distance
        error_px = output_px.detach() - gt_px
        target = ((_WRONG_PX - error_px.abs()) / (_WRONG_PX - _CORRECT_PX)).clamp(0, 1) * reliable
        cost = F.binary_cross_entropy_with_logits(logits.correct, target, reduction="none")
        # A surface past the range counts too: a pattern on it can match one period too far.
        dangerous = known & (-error_px > (_DANGEROUS_FRACTION * gt_px).clamp(min=_WRONG_PX))
        cost = cost * (1 + (recipe.too_far_doubt - 1) * dangerous)
        cost = cost * (1 + (recipe.no_distance_doubt - 1) * no_distance)
        confidence = recipe.confidence * _weighted_mean(cost, supervised)
        if logits.too_near is not None:
            beyond = (gt_px > range_px).float()
            loss = too_near_loss(logits.too_near, beyond, supervised, recipe.too_far_doubt)
            confidence = confidence + recipe.too_near * loss
    return Losses(disparity, matching, confidence)
