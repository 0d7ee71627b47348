"""Noticing, from one frame to the next, a camera that is blind, frozen or out of step."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image

_SIDES = ("left", "right")
SAMPLE_STEP = 7
# A few hot pixels or a burnt-in clock are neither a picture nor a change.
_BLACK_LEVEL, _MIN_LIT_SHARE, _MIN_CHANGED_SHARE = 12, 0.01, 0.05
# Standard deviations in grey levels: of a view with its noise averaged out, and of its detail.
_MIN_CONTRAST, _MIN_DETAIL = 1.0, 5.0
# A change by this many grey levels is motion. A smaller one may be the sensor's noise.
_MOTION_LEVELS, _NOISY_FRAMES = 16, 10
# Changes of detail, as 1 minus a correlation: more than compression makes, and clear motion.
_STILL_CHANGE, _MOVED_CHANGE, _FROZEN_RATIO = 0.04, 0.12, 4
# A camera that is knocked moves for no longer, and then rests.
_JOLT_FRAMES = 2
_MIN_SKEW_MS, _MAX_SKEW_SHIFT_PX, _MIN_SHIFT_RESPONSE = 1, 1.0, 0.3


def sample_views(views: Sequence[Image]) -> list[Image]:
    """Return all that `CameraFaults` reads of the views."""
    return [each[::SAMPLE_STEP, ::SAMPLE_STEP] for each in views]


class CameraFaults:
    """Looks at every frame of a sequence, in order."""

    def __init__(self) -> None:
        self._samples: list[Array] = []
        self._timestamp_ns = 0
        # For a view that repeats exactly: the other view when it stopped, and the frames since.
        self._other_at_stop: list[Array | None] = [None, None]
        self._still_frames = [0, 0]
        self._details: list[Array] = []
        self._details_at_last_move: list[Array] = []
        self._moving_frames = self._resting_frames = 0

    def find(self, views: list[Image], timestamp_ns: int, skew_ms: float = 0) -> list[str]:
        """Return a frame's problems, given its `sample_views` and the time between the two."""
        samples = [each[..., 1].copy() for each in views]
        before, self._samples = self._samples, samples
        elapsed_ns, self._timestamp_ns = timestamp_ns - self._timestamp_ns, timestamp_ns
        smooth = [cv2.boxFilter(each, cv2.CV_32F, (5, 5)) for each in samples]
        details = [
            cv2.subtract(a, b, dtype=cv2.CV_32F) for a, b in zip(samples, smooth, strict=True)
        ]
        details_before, self._details = self._details, details
        blind = [each for each in map(_blindness, _SIDES, views, smooth) if each]
        if blind or not before or before[0].shape != samples[0].shape:
            self._other_at_stop, self._details_at_last_move = [None, None], details
            self._samples = [] if blind else samples
            return blind[:1]
        still, stalled = list(map(np.array_equal, before, samples)), self._stalled(details)
        problems = [
            f"The {name} view is frozen. Restart that camera."
            for side, name in enumerate(_SIDES)
            if self._repeats(side, still[side], before[1 - side], samples[1 - side])
            or stalled[side]
        ]
        if not problems:
            self._moving_frames = self._resting_frames = 0
        elif self._was_jolt(max(map(_change, details_before, details))[0]):
            problems, self._other_at_stop, self._details_at_last_move = [], [None, None], details
        # A simulator's still scene has no noise either, but its clock runs.
        if all(still) and not elapsed_ns:
            problems = ["Both views and their timestamps are frozen. Restart the camera."]
        if abs(skew_ms) > _MIN_SKEW_MS and elapsed_ns > 0:
            shift_px = _shift_px(before[0], samples[0]) * abs(skew_ms) * 1e6 / elapsed_ns
            if shift_px > _MAX_SKEW_SHIFT_PX:
                problems.append(
                    "The view moves between the two cameras' exposures, which changes every "
                    "distance. Trigger the cameras together."
                )
        return problems

    def _repeats(self, side: int, still: bool, other_before: Array, other: Array) -> bool:
        """Return whether a view has repeated exactly while the other moved, or long had noise."""
        if not still:
            self._other_at_stop[side] = None
            return False
        if (at_stop := self._other_at_stop[side]) is None:
            at_stop = self._other_at_stop[side] = other_before
            self._still_frames[side] = 0
        self._still_frames[side] += bool(np.mean(other != other_before) > _MIN_CHANGED_SHARE)
        moved = np.mean(cv2.absdiff(other, at_stop) > _MOTION_LEVELS) > _MIN_CHANGED_SHARE
        return bool(moved) or self._still_frames[side] >= _NOISY_FRAMES

    def _was_jolt(self, change: float) -> bool:
        """Return whether the one view that changed only jumped, in a scene that is still."""
        moving = change > _STILL_CHANGE
        self._moving_frames += moving
        self._resting_frames = 0 if moving else self._resting_frames + 1
        return 0 < self._moving_frames <= _JOLT_FRAMES <= self._resting_frames

    def _stalled(self, details: list[Array]) -> list[bool]:
        """Return for each view whether it has stood while most of the other one moved.

        After video compression, a frozen view does not repeat exactly.
        """
        changes, widespread = zip(*map(_change, self._details_at_last_move, details), strict=True)
        stalled = [
            widespread[1 - side] > max(_MOVED_CHANGE, _FROZEN_RATIO * changes[side])
            and cv2.meanStdDev(details[1 - side])[1].item() > _MIN_DETAIL
            for side in (0, 1)
        ]
        if min(changes) > _STILL_CHANGE and not any(stalled):
            self._details_at_last_move = details
        return stalled


def _blindness(name: str, view: Image, smooth: Array) -> str | None:
    # A channel at a time. In most views, the first has enough light.
    channels = (view[::2, ::2, each] for each in range(3))
    if all(np.count_nonzero(each > _BLACK_LEVEL) < _MIN_LIT_SHARE * each.size for each in channels):
        return f"The {name} view is black. Check its lens cap and exposure."
    if cv2.meanStdDev(smooth)[1].item() < _MIN_CONTRAST:
        return f"The {name} view is blank, with nothing to match. Check its lens and exposure."
    return None


def _change(before: Array, after: Array) -> tuple[float, float]:
    """Return the change of a view's detail, and the most that three of its four strips share.

    Each is 1 minus a correlation, so a change of exposure is none. An object that only one camera
    sees adds little to the second.
    """
    starts = np.linspace(0, before.shape[1], 4, endpoint=False, dtype=int)
    products = [(before, after), (before, before), (after, after)]
    by_strip = np.add.reduceat([np.einsum("yx,yx->x", *each) for each in products], starts, axis=1)
    shared, first, second = np.column_stack([by_strip.sum(1), by_strip])
    whole, *strips = (1 - (shared + 1) / (np.sqrt(first * second) + 1)).tolist()
    return whole, sorted(strips)[1]


def _shift_px(before: Array, after: Array) -> float:
    """Return how far the whole view moved between two samples, or 0 if that cannot be told."""
    shift, response = cv2.phaseCorrelate(before.astype(np.float32), after.astype(np.float32))
    return math.hypot(*shift) * SAMPLE_STEP if response > _MIN_SHIFT_RESPONSE else 0.0
