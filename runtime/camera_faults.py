"""Noticing, from one frame to the next, a camera that is black, frozen or out of step."""

import math
from collections.abc import Sequence
from itertools import accumulate

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image

_SIDES = ("left", "right")
SAMPLE_STEP = 7
# A few hot pixels or a burnt-in clock are neither a picture nor a change.
_BLACK_LEVEL, _MIN_LIT_SHARE, _MIN_CHANGED_SHARE = 12, 0.01, 0.05
# A change by this many grey levels is motion. A smaller one may be the sensor's noise.
_MOTION_LEVELS, _NOISY_FRAMES = 16, 10
_MIN_SKEW_MS, _MAX_SKEW_SHIFT_PX, _MIN_SHIFT_RESPONSE = 1, 1.0, 0.3


def sample_views(views: Sequence[Image]) -> list[Image]:
    """Return all that `CameraFaults` reads of the views."""
    return [each[::SAMPLE_STEP, ::SAMPLE_STEP] for each in views]


class CameraFaults:
    """Looks at every frame of a sequence, in order."""

    def __init__(self) -> None:
        self._samples: list[Array] = []
        self._timestamp_ns = 0
        # For a view that stands still: the other view when it stopped, and the frames since.
        self._other_at_stop: list[Array | None] = [None, None]
        self._still_frames = [0, 0]

    def find(self, views: tuple[Image, Image], timestamp_ns: int, skew_ms: float = 0) -> list[str]:
        """Return the problems of this frame. `skew_ms` is the time between its two views."""
        return self.find_in_samples(sample_views(views), timestamp_ns, skew_ms)

    def find_in_samples(self, views: list[Image], timestamp_ns: int, skew_ms: float) -> list[str]:
        """Like `find`, given `sample_views` of the views."""
        samples = [each[..., 1].copy() for each in views]
        before, self._samples = self._samples, samples
        elapsed_ns, self._timestamp_ns = timestamp_ns - self._timestamp_ns, timestamp_ns
        for name, view in zip(_SIDES, views, strict=True):
            if _is_black(view):
                return [f"The {name} view is black. Check its lens cap and exposure."]
        if not before or before[0].shape != samples[0].shape:
            self._other_at_stop = [None, None]
            return []
        still = list(map(np.array_equal, before, samples))
        problems = [
            f"The {name} view is frozen. Restart that camera."
            for side, name in enumerate(_SIDES)
            if self._is_frozen(side, still[side], before[1 - side], samples[1 - side])
        ]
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

    def _is_frozen(self, side: int, still: bool, other_before: Array, other: Array) -> bool:
        """Return whether this view has stood while the other moved, or showed noise for long."""
        if not still:
            self._other_at_stop[side] = None
            return False
        if (at_stop := self._other_at_stop[side]) is None:
            at_stop = self._other_at_stop[side] = other_before
            self._still_frames[side] = 0
        self._still_frames[side] += _is_change(other != other_before)
        moved = _is_change(cv2.absdiff(other, at_stop) > _MOTION_LEVELS)
        return moved or self._still_frames[side] >= _NOISY_FRAMES


def _is_black(sample: Image) -> bool:
    values = sample[::2, ::2]
    # A channel at a time, which NumPy does faster. In most views, the first has enough light.
    lit = accumulate(np.count_nonzero(values[..., each] > _BLACK_LEVEL) for each in range(3))
    return all(count / values.size < _MIN_LIT_SHARE for count in lit)


def _is_change(changed: Array) -> bool:
    return bool(np.count_nonzero(changed) / changed.size > _MIN_CHANGED_SHARE)


def _shift_px(before: Array, after: Array) -> float:
    """Return how far the whole view moved between two samples, or 0 if that cannot be told."""
    shift, response = cv2.phaseCorrelate(before.astype(np.float32), after.astype(np.float32))
    return math.hypot(*shift) * SAMPLE_STEP if response > _MIN_SHIFT_RESPONSE else 0.0
