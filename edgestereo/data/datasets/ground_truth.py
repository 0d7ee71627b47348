"""Checking that ground truth warps one view onto the other, and finding out why it does not.

The disparity of feature matches is compared with the ground truth at the same points. A pair with
few matches proves nothing, and so never fails.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgestereo.data.datasets.feature_matches import match_views, values_around
from edgestereo.data.sample import StereoSample
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, FloatMap, Mask, size_of
from edgestereo.formats.maps import KITTI_STEPS_PER_PX

_MIN_MATCHES, _MIN_CONTRAST = 12, 64
# Training tolerates a vertical offset of about 2 px.
_MAX_ROW_ERROR_PX, _MAX_OFF_ROW_FRACTION = 2.5, 0.3
# A match agrees with a value within a pixel, or within this fraction of its disparity.
_TOLERANCE = 0.04
# A few matches may all lie on one badly labelled object, so they are allowed a larger error.
_FEW_MATCHES, _WIDE_TOLERANCE, _WIDE_TOLERANCE_PX = 80, 0.2, 3
# Laser-scanned ground truth can be biased: in KITTI 2015, by up to 0.6 px.
_MAX_BIAS_PX = 0.75
# The fractions of matches that must agree: in one pair, which may show glass; over a folder; and
# in the outer third of its images.
_MIN_PAIR_AGREEMENT, _MIN_AGREEMENT, _MIN_OUTER_AGREEMENT = 0.4, 0.7, 0.6
# One interpretation of the values is better than another if this much more of the matches agree.
_SMALL_MARGIN, _CLEAR_MARGIN = 0.05, 0.2
_UPSIDE_DOWN = "is upside down. Flip it: a PFM file stores its bottom row first."
_OF_RIGHT_VIEW = "belongs to the right view. Give the left view's disparity."
_RAW_VIEWS_REMEDY = (
    "Rectify both views with the calibration that the ground truth was made for, for example "
    "with cv2.stereoRectify and cv2.remap."
)


class Evidence(NamedTuple):
    """A pair's N feature matches that have ground truth."""

    path: Path  # of the ground truth
    measured_px: Array  # (N,) disparity
    values: Array  # (N, 3) ground truth near each match, as from `values_around`
    tolerance_px: Array  # (N,)
    radius_px: Array  # (N,) from the image's centre
    unit_px: float  # as in `Matches`
    value_range: tuple[float, float]  # the 5th and 95th percentiles of the whole map
    misplacement: str = ""  # the cause and remedy, if the map fits better in another position

    @property
    def allowance(self) -> float:
        """The agreement that good ground truth may lose by chance, as on a fence or in glass."""
        return 2 / math.sqrt(max(len(self.values), 1))

    def agrees(self, disparity_px: Array) -> Mask:
        """Return which matches agree with one of their (N, 3) disparities."""
        error_px = np.abs(disparity_px - self.measured_px[:, None]).min(1)
        return np.asarray(error_px <= self.tolerance_px)

    def agreement(self, disparity_px: Array) -> float:
        return float(self.agrees(disparity_px).mean())

    def fails_off_centre(self, disparity_px: Array) -> bool:
        """Return whether only the image's centre agrees, which is a sign of lens distortion."""
        inner, _, outer = np.array_split(self.agrees(disparity_px)[np.argsort(self.radius_px)], 3)
        outer_fails = outer.mean() + self.allowance < _MIN_OUTER_AGREEMENT
        return bool(outer_fails and inner.mean() > _MIN_AGREEMENT)

    def fit(self, values: Array) -> tuple[float, float, float]:
        """Fit disparity = slope * values + offset robustly. Return (agreement, slope, offset)."""
        x, y = values[:, 1], self.measured_px
        lines = [(float(np.median(y / x)), 0.0)]
        low, high = np.array_split(np.argsort(x)[: len(x) // 2 * 2], 2)
        if (apart := x[high] > x[low]).any():
            slope = float(np.median((y[high] - y[low])[apart] / (x[high] - x[low])[apart]))
            lines += [(slope, float(np.median(y - slope * x)))] * (slope > 0)
        fits = [(self.agreement(slope * values + offset), slope, offset) for slope, offset in lines]
        return fits[-1] if fits[-1][0] > fits[0][0] + _SMALL_MARGIN else fits[0]


def is_negated(values: FloatMap) -> bool:
    """Return whether a map has RAFT-Stereo's sign, where disparity is negative optical flow."""
    if not (values < 0).any():
        return False
    # Counting distinct values keeps a marker for unknown pixels from deciding, however common.
    distinct = np.setdiff1d(values[np.isfinite(values)], [0, -1])
    return bool(np.sum(distinct < 0) > 0.9 * len(distinct))


def gather_evidence(sample: StereoSample, path: Path) -> Evidence:
    """Match a pair's views. Its ground truth must be positive, or NaN where unknown.

    Raises:
        InputError: The views are identical, unrectified or swapped.
    """
    gt = sample.disparity_px
    known = gt[np.isfinite(gt)]
    blank = np.ptp(sample.left, (0, 1)).max() < _MIN_CONTRAST
    if not blank and np.array_equal(sample.left, sample.right):
        raise InputError(f"The two views of {path} are one image. Give the other camera's view.")
    matches = match_views(sample)
    if len(matches.left_px) >= _MIN_MATCHES:
        off_row = matches.row_error_px > _MAX_ROW_ERROR_PX * matches.unit_px
        if off_row.mean() > _MAX_OFF_ROW_FRACTION:
            raise InputError(
                f"The views of {path} are not rectified: matching points are about "
                f"{np.median(matches.row_error_px[off_row]):.0f} px apart vertically. "
                + _RAW_VIEWS_REMEDY
            )
        if np.mean(matches.disparity_px < -matches.unit_px) > _MIN_AGREEMENT:
            raise InputError(
                f"The views of {path} are swapped: their disparity is negative. Exchange the left "
                "and right images, and give the ground truth of the left camera's view."
            )
    limits = tuple(np.percentile(known, (5, 95))) if known.size else (np.nan, np.nan)

    def evidence_at(values: FloatMap, points_px: Array) -> Evidence:
        around = values_around(values, points_px, matches.unit_px)
        kept = np.isfinite(around[:, 1])
        measured_px, unit_px = matches.disparity_px[kept], matches.unit_px
        tolerance_px = np.maximum(unit_px, _TOLERANCE * measured_px)
        if len(measured_px) < _FEW_MATCHES:
            wide_px = np.minimum(_WIDE_TOLERANCE_PX * unit_px, _WIDE_TOLERANCE * measured_px)
            tolerance_px = np.maximum(tolerance_px, wide_px)
        radius_px = np.linalg.norm(points_px[kept] - np.divide(size_of(gt), 2), axis=1)
        return Evidence(path, measured_px, around[kept], tolerance_px, radius_px, unit_px, limits)

    def best_agreement(evidence: Evidence) -> float:
        if len(values := evidence.values) < _MIN_MATCHES:
            return np.nan
        return max(evidence.agreement(values), evidence.fit(values)[0])

    evidence = evidence_at(gt, matches.left_px)
    # A NaN, for too few matches, makes both comparisons false.
    margin = _CLEAR_MARGIN + evidence.allowance
    better = np.maximum(best_agreement(evidence) + margin, _MIN_AGREEMENT)
    if best_agreement(evidence_at(gt[::-1], matches.left_px)) > better:
        return evidence._replace(misplacement=_UPSIDE_DOWN)
    if best_agreement(evidence_at(gt, matches.right_px)) > better:
        return evidence._replace(misplacement=_OF_RIGHT_VIEW)
    return evidence


def find_scale(pairs: Sequence[Evidence]) -> float | None:
    """Return the factor that turns these maps into disparity, or None if too few points match.

    All maps must have one file type. The factor is 1, or undoes a common fixed-point encoding.

    Raises:
        InputError: The maps hold depth, have an uncommon scale or an offset, differ in scale, are
            misplaced, or do not belong to their views.
    """
    if sum(len(each.values) for each in pairs) < _MIN_MATCHES:
        return None
    judged = [each for each in pairs if len(each.values) >= _MIN_MATCHES] or [_pooled(pairs)]
    misplaced = [each for each in judged if each.misplacement]
    if 2 * len(misplaced) > len(judged):
        raise _mismatch_error(misplaced[0], distorted=False)
    candidates = [_fitting_scales(each) for each in judged]
    shared = set.intersection(*candidates)
    if not shared:
        scales = [_nearest(*each) for each in zip(candidates, judged, strict=True)]
        low, high = (judged[int(pick(scales))].path for pick in (np.argmin, np.argmax))
        raise InputError(
            f"{low} and {high} have different scales: they need factors of {min(scales):g} and "
            f"{max(scales):g} to be disparity in pixels. Save all maps with one scale, or put "
            "each kind in a folder of its own, and list each as a source in the recipe."
        )
    pooled = _pooled(judged)
    scale = _nearest(shared, pooled)
    if 1 in shared and pooled.agreement(pooled.values) > _MIN_AGREEMENT - pooled.allowance:
        scale = 1.0
    error_px = pooled.measured_px - scale * pooled.values[:, 1]
    bias_px, limit_px = np.median(error_px), _MAX_BIAS_PX * pooled.unit_px
    disparity_px = scale * pooled.values + np.clip(bias_px, -limit_px, limit_px)
    agreement = pooled.agreement(disparity_px)
    distorted = pooled.fails_off_centre(disparity_px)
    if scale == 1:
        fits = agreement + pooled.allowance >= _MIN_AGREEMENT
    else:
        # Changing the user's values takes more proof: an exact factor, and no better fit.
        exact = abs(bias_px) <= max(limit_px, _TOLERANCE / 2 * np.median(pooled.measured_px))
        best = pooled.fit(pooled.values)[0]
        fits = bool(exact) and agreement >= max(_MIN_AGREEMENT, best - _SMALL_MARGIN)
    if distorted or not fits:
        worst = min(judged, key=lambda each: each.agreement(scale * each.values))
        raise _mismatch_error(worst, distorted=distorted)
    # If every match has about one value, depth fits them as well as scaled disparity does.
    varies = any(high > 1.25 * low for low, high in (each.value_range for each in judged))
    if scale != 1 and varies and pooled.fit(1 / pooled.values)[0] > agreement - _SMALL_MARGIN:
        raise InputError(
            f"{pooled.path} is not disparity in pixels, and its views do not show whether it is "
            f"depth or needs a factor of {scale:g}. Save pixels, or pixels times 256 in a PNG."
        )
    return scale


def _pooled(pairs: Sequence[Evidence]) -> Evidence:
    """Join the matches of several pairs, under the name of the one that has most."""
    largest = max(pairs, key=lambda each: len(each.values))
    return largest._replace(
        measured_px=np.concatenate([each.measured_px for each in pairs]),
        values=np.concatenate([each.values for each in pairs]),
        tolerance_px=np.concatenate([each.tolerance_px for each in pairs]),
        radius_px=np.concatenate([each.radius_px for each in pairs]),
    )


def _fitting_scales(pair: Evidence) -> set[float]:
    """Return the common scales that fit a pair. With small disparities, several may."""
    png = pair.path.suffix.lower() == ".png"
    steps_read = KITTI_STEPS_PER_PX if png else 1
    scales = [2.0**power for power in range(-1 if png else -9, 9)]
    scales += [steps_read / steps for steps in (10, 100, 1000)]
    agreements = {scale: pair.agreement(scale * pair.values) for scale in scales}
    best = max(*agreements.values(), pair.fit(pair.values)[0], pair.fit(1 / pair.values)[0])
    least = max(_MIN_PAIR_AGREEMENT, best - _CLEAR_MARGIN) - pair.allowance
    if fitting := {scale for scale in scales if agreements[scale] > least}:
        return fitting
    raise _mismatch_error(pair, distorted=pair.fails_off_centre(pair.values))


def _nearest(scales: set[float], pair: Evidence) -> float:
    measured = np.median(pair.measured_px / pair.values[:, 1])
    return min(scales, key=lambda scale: abs(scale - measured) / scale)


def _mismatch_error(pair: Evidence, *, distorted: bool) -> InputError:
    if pair.misplacement:
        return InputError(f"{pair.path} {pair.misplacement}")
    linear, slope, offset_px = pair.fit(pair.values)
    if pair.fit(1 / pair.values)[0] > max(_MIN_AGREEMENT, linear + _SMALL_MARGIN):
        return InputError(
            f"{pair.path} holds depth, not disparity: its values grow with distance. Convert it "
            "with disparity_px = focal_px * baseline_m / depth_m - doffs_px."
        )
    if distorted and linear < 1 - _CLEAR_MARGIN:
        return InputError(
            f"{pair.path} fits its views only near the centre, so they still have their lens "
            f"distortion. {_RAW_VIEWS_REMEDY}"
        )
    if linear > _MIN_AGREEMENT:
        offset = f", {offset_px:+.1f} px" if offset_px else ""
        return InputError(
            f"{pair.path} has the wrong scale or offset: its views have a disparity of about "
            f"{slope:.3g} times its values{offset}. Save x_left - x_right in pixels of these "
            "views, or that times 256 in a PNG; not depth, or the disparity of resized views."
        )
    return InputError(
        f"{pair.path} does not warp one of its views onto the other, at any scale. Check that it "
        "belongs to this pair and that the views are rectified, or move the pair away."
    )
