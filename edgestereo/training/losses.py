"""The losses on disparity, on matching and on confidence."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from edgestereo.network.model import TrainingOutputs
from edgestereo.network.volume import MatchLogits
from edgestereo.training.ranks import mean_over_ranks
from edgestereo.training.recipe import LossRecipe

# Confidence is taught to be 1 for an error up to the first, and 0 from the second.
_TRUSTED_PX, _WRONG_PX = 1.0, 3.0
# An obstacle whose disparity is this much too small reads 20% too far.
_DANGEROUS_SHARE = 1 / 6
# A wide area with no match is hidden, or too near. The views cannot tell, so neither is trusted.
_WIDE_HIDDEN_PX = 33
# Where this much of a row has no match, it is mostly background, and leaning near only fattens.
_UNMATCHED_RUN_PX = 11
# RAFT-Stereo's: the first estimate weighs this much beside the last, whatever their number.
_FIRST_ESTIMATE_WEIGHT, _MAX_TRUTH_PX = 0.9**15, 700


class Losses(NamedTuple):
    disparity: Tensor
    matching: Tensor
    confidence: Tensor


def cell_samples(full: Tensor, stride: int) -> Tensor:
    """(B, 1, H, W) -> (B, K, H / stride, W / stride): four pixels around each cell's centre.

    A mean would invent a depth between two surfaces, wherever a cell straddles an edge.
    """
    if stride == 1:
        return full
    places = (stride // 4, stride - 1 - stride // 4)
    return torch.cat([full[..., y::stride, x::stride] for y in places for x in places], 1)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    # DDP averages the ranks' gradients, and one rank may have far fewer pixels with truth.
    return (values * weights).sum() / mean_over_ranks(weights.sum()).clamp(min=1)


def disparity_loss(
    estimate_px: Tensor, gt_disparity_px: Tensor, usable: Tensor, too_far: Tensor
) -> Tensor:
    """`too_far` is how much more reading too far costs, at each pixel of the truth."""
    stride = gt_disparity_px.shape[3] // estimate_px.shape[3]
    error_px = estimate_px.float() - cell_samples(gt_disparity_px, stride)
    surcharge = (cell_samples(too_far, stride) - 1) * ((-error_px).clamp(min=1).add(1) / 2).log()
    cost = error_px.abs().log1p() + surcharge
    return _weighted_mean(cost, cell_samples(usable, stride))


def sequence_loss(estimates_px: list[Tensor], gt_disparity_px: Tensor, usable: Tensor) -> Tensor:
    """RAFT-Stereo's L1 loss over the full-size estimates, later ones weighing more."""
    full = [each for each in estimates_px if each.shape == gt_disparity_px.shape]
    decay = _FIRST_ESTIMATE_WEIGHT ** (1 / max(1, len(full) - 1))
    errors_px = [_weighted_mean((each.float() - gt_disparity_px).abs(), usable) for each in full]
    return torch.stack([decay**age * each for age, each in enumerate(errors_px[::-1])]).sum()


def matching_loss(
    match: MatchLogits, gt_disparity_px: Tensor, usable: Tensor, nearer: float
) -> Tensor:
    """The negative log-likelihood of the true level, split between its two nearest."""
    stride = gt_disparity_px.shape[3] // match.logits.shape[3]
    in_frame = _in_right_px(gt_disparity_px) >= 0
    samples_px, weights = (
        cell_samples(gt_disparity_px, stride),
        cell_samples(usable * in_frame, stride),
    )
    in_front = samples_px > samples_px.mean(1, keepdim=True) + match.level_px / 2
    level = ((match.max_disparity_px - samples_px) / match.level_px).clamp(min=0)
    below = level.floor()
    log_chances = match.logits.float().log_softmax(1)
    low, high = log_chances.gather(1, below.long()), log_chances.gather(1, below.long() + 1)
    return _weighted_mean(-low.lerp(high, level - below), weights * (1 + (nearer - 1) * in_front))


def _in_right_px(gt_disparity_px: Tensor) -> Tensor:
    return torch.arange(gt_disparity_px.shape[3], device=gt_disparity_px.device) - gt_disparity_px


def _hidden(gt_disparity_px: Tensor) -> Tensor:
    """True where nearer pixels hide this one from the right view."""
    in_right_px = _in_right_px(gt_disparity_px)
    leftmost_after_px = in_right_px.nan_to_num(torch.inf).flip(3).cummin(3).values.flip(3)
    return in_right_px > leftmost_after_px + 1


def _long_runs(mask: Tensor, length_px: int) -> Tensor:
    """1 where `mask` holds for at least `length_px` along a row. Else 0."""

    def counts(values: Tensor, outside: int) -> Tensor:
        # A running sum is several times faster than pooling with so long a kernel.
        sums = F.pad(values, (length_px // 2 + 1, length_px // 2), value=outside).cumsum(3)
        return sums[..., length_px:] - sums[..., :-length_px]

    middles = counts(mask.float(), outside=1) == length_px
    return (counts(middles.float(), outside=0) > 0).float()


def widely_hidden(gt_disparity_px: Tensor) -> Tensor:
    return _long_runs(_hidden(gt_disparity_px), _WIDE_HIDDEN_PX)


def too_far_costs(gt_disparity_px: Tensor, cost: float) -> Tensor:
    """`cost` at each pixel, but 1 in runs that are hidden, or outside the right view."""
    unmatched = _hidden(gt_disparity_px) | (_in_right_px(gt_disparity_px) < 0)
    return cost - (cost - 1) * _long_runs(unmatched, _UNMATCHED_RUN_PX)


def too_near_loss(logits: Tensor, beyond_range: Tensor, judged: Tensor, miss_cost: float) -> Tensor:
    """`miss_cost` is how much more a missed surface costs than a false alarm."""
    stride = judged.shape[3] // logits.shape[3]
    target = cell_samples(beyond_range, stride)
    cost = F.binary_cross_entropy_with_logits(logits.expand_as(target), target, reduction="none")
    return _weighted_mean(cost * (1 + (miss_cost - 1) * target), cell_samples(judged, stride))


def compute_losses(
    trace: TrainingOutputs,
    gt_disparity_px: Tensor,
    recipe: LossRecipe,
    no_distance: Tensor | None = None,
) -> Losses:
    """Each loss comes weighted.

    Args:
        gt_disparity_px: (B, 1, H, W), NaN where unknown.
        no_distance: True where the views show no distance, as in blank sky.
    """
    known, hidden = gt_disparity_px.isfinite(), widely_hidden(gt_disparity_px)
    too_far = too_far_costs(gt_disparity_px, recipe.too_far_cost)
    gt_disparity_px = torch.where(known, gt_disparity_px, 0).clamp(min=0)
    range_px = trace.match_logits[0].max_disparity_px if trace.match_logits else torch.inf
    usable = (known & (gt_disparity_px <= range_px) & (gt_disparity_px < _MAX_TRUTH_PX)).float()
    *earlier, output_px = trace.estimates_px

    if recipe.kind == "sequence":
        disparity = sequence_loss(trace.estimates_px, gt_disparity_px, usable)
    else:
        disparity = disparity_loss(output_px, gt_disparity_px, usable, too_far)
        for estimate_px in earlier:
            loss = disparity_loss(estimate_px, gt_disparity_px, usable, too_far)
            disparity = disparity + recipe.earlier_estimates * loss

    matching = confidence = gt_disparity_px.new_zeros(())
    if trace.match_logits:
        coarse, fine = trace.match_logits
        matching = recipe.coarse_matching * matching_loss(
            coarse, gt_disparity_px, usable, recipe.too_far_cost
        ) + recipe.fine_matching * matching_loss(fine, gt_disparity_px, usable, 1)
    if (logits := trace.confidence_logits) is not None:
        no_distance = torch.zeros_like(known) if no_distance is None else no_distance
        judged = (known | no_distance).float()
        trusted = usable * (1 - hidden) * ~no_distance
        error_px = output_px.detach() - gt_disparity_px
        target = ((_WRONG_PX - error_px.abs()) / (_WRONG_PX - _TRUSTED_PX)).clamp(0, 1) * trusted
        cost = F.binary_cross_entropy_with_logits(logits.correct, target, reduction="none")
        dangerous = usable * (-error_px > (_DANGEROUS_SHARE * gt_disparity_px).clamp(min=_WRONG_PX))
        cost = cost * (1 + (recipe.too_far_doubt - 1) * dangerous)
        confidence = recipe.confidence * _weighted_mean(cost, judged)
        if logits.too_near is not None:
            beyond = (gt_disparity_px > range_px).float()
            confidence = confidence + recipe.too_near * too_near_loss(
                logits.too_near, beyond, judged, recipe.too_far_doubt
            )
    return Losses(disparity, matching, confidence)
