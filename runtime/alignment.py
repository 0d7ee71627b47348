"""Deciding from checks of the views whether a pair has a problem, and what drift to correct."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgestereo.formats.arrays import Image, Size, size_of
from edgestereo.geometry.alignment import SWAPPED, UNRECTIFIED, Pyramid, check_views, pyramid
from edgestereo.geometry.vertical_alignment import NO_DRIFT, Drift

# In the network's pixels. A rig that has moved further has also turned sideways by an unknown
# angle, which changes every distance.
_MAX_OFFSET_PX, _MAX_SIDE_OFFSET_PX = 5, 8
_MIN_CORRECTED_PX, _MAX_UNCORRECTED_PX = 0.25, 1.5
# Views this well aligned are rectified, if rectifying them at least doubles that offset.
_MAX_RECTIFIED_PX = 0.6
_TOO_FAR_DRIFTED = (
    "The views look unrectified: their rows are too far apart to correct. Give the cameras' "
    "calibration, or calibrate again."
)
_NOT_CORRECTED = (
    "The rows of the two views do not line up. Calibrate the cameras again, or leave out "
    "--no-level-rows."
)
_ACROSS_ROWS = (
    "The views match across their rows, and not along them, so the cameras are not placed as the "
    "calibration says. Give one whose T or P2 says where the second camera is."
)
_RECTIFIED_ALREADY = (
    "The views look rectified already: their rows line up better without the calibration. Give "
    "--rectified (rectified=True in Python), or if they are raw, calibrate again."
)
_CHECK_EVERY_FRAMES, _CHECKS_TO_AGREE, _AGREEMENT_PX = 10, 3, 0.5

Views = Sequence[Image | Pyramid]
# Gives the views as they were before rectification, at a size.
RawViews = Callable[[Size], Views]


class Alignment(NamedTuple):
    problem: str | None = None
    drift: Drift = NO_DRIFT  # to be corrected


def check_alignment(
    views: Views, *, correct: bool, corrected: Drift = NO_DRIFT, raw: RawViews | None = None
) -> Alignment | None:
    """Check one pair, from which `corrected` is removed already. None if it shows too little."""
    left, right = map(pyramid, views)
    found, size = _check_rows(left, right, correct, corrected), size_of(left.grey)
    if not (raw and found) or found.problem == SWAPPED:
        return found
    # Rectifying twice can pass for a drift, but it also shifts every disparity.
    if found.problem or found.drift.largest_px(size) > 2 * _MAX_RECTIFIED_PX:
        problem, drift = check_views(*raw(size))
        if drift is not None and not problem and drift.largest_px(size) < _MAX_RECTIFIED_PX:
            return Alignment(_RECTIFIED_ALREADY)
    return found


def _check_rows(left: Pyramid, right: Pyramid, correct: bool, corrected: Drift) -> Alignment | None:
    (problem, residual), size = check_views(left, right), size_of(left.grey)
    if problem == UNRECTIFIED and _columns_line_up(left, right):
        return Alignment(_ACROSS_ROWS)
    if problem or residual is None:
        return Alignment(problem) if problem else None
    drift = corrected.plus(residual)
    if abs(drift.offset_px) > _MAX_OFFSET_PX or drift.largest_px(size) > _MAX_SIDE_OFFSET_PX:
        return Alignment(_ACROSS_ROWS if _columns_line_up(left, right) else _TOO_FAR_DRIFTED)
    if not correct:
        return Alignment(_NOT_CORRECTED if drift.largest_px(size) > _MAX_UNCORRECTED_PX else None)
    if residual.largest_px(size) < _MIN_CORRECTED_PX:
        return Alignment(None, corrected)
    return Alignment(None, drift if drift.largest_px(size) >= _MIN_CORRECTED_PX else NO_DRIFT)


def _columns_line_up(left: Pyramid, right: Pyramid) -> bool:
    """Whether the views would be a rectified pair if they were turned a quarter turn."""
    turned = [Pyramid(*(np.ascontiguousarray(each.T) for each in view)) for view in (left, right)]
    drift = check_views(*turned).drift
    return drift is not None and drift.largest_px(size_of(turned[0].grey)) < _MAX_UNCORRECTED_PX


class AlignmentTracker:
    """Follows a stream's alignment. It counts frames, so a replay gives the same results.

    The first conclusive check counts at once. A later change needs several checks in a row.
    """

    def __init__(self, *, correct: bool) -> None:
        self.alignment = Alignment()
        self._correct, self._settled, self._frames_to_wait = correct, False, 0
        self._dissent: deque[Alignment] = deque(maxlen=_CHECKS_TO_AGREE)

    def check_if_due(self, views: Callable[[], Views], raw: RawViews | None) -> None:
        self._frames_to_wait -= 1
        if self._dissent or self._frames_to_wait < 0:
            self.check(views(), raw)

    def check(self, views: Views, raw: RawViews | None, *, confirmed: bool = False) -> None:
        """Check views that have the current correction. `confirmed` is a second sign of change."""
        pyramids = [pyramid(each) for each in views]
        drift = self.alignment.drift
        found = check_alignment(pyramids, correct=self._correct, corrected=drift, raw=raw)
        self._frames_to_wait = _CHECK_EVERY_FRAMES - 1
        if found is None or found == self.alignment:
            self._dissent.clear()
        elif confirmed or not self._settled:
            self._adopt(found)
        else:
            self._dissent.append(found)
            if len(self._dissent) == _CHECKS_TO_AGREE and all(
                bool(each.problem) == bool(found.problem) for each in self._dissent
            ):
                drifts = np.array([each.drift for each in self._dissent])
                spread = Drift(*np.ptp(drifts, axis=0)).largest_px(size_of(pyramids[0].grey))
                if spread < _AGREEMENT_PX:
                    self._adopt(Alignment(found.problem, Drift(*np.median(drifts, 0).tolist())))
                self._dissent.clear()
        self._settled |= found is not None

    def _adopt(self, alignment: Alignment) -> None:
        self.alignment = alignment
        self._dissent.clear()
