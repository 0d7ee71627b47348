"""OpenCV's block matcher, run as a careful user would."""

import cv2
import numpy as np

from edgestereo.evaluation.sgbm import fill_holes
from edgestereo.formats.arrays import Array, FloatMap, Image
from edgestereo.formats.pixels import to_grey

_STEPS_PER_PX = 16
_BLOCK_PX = 9
_MARGIN_PX = _BLOCK_PX // 2


def make_matcher(range_px: int) -> cv2.StereoBM:
    matcher = cv2.StereoBM.create(numDisparities=range_px, blockSize=_BLOCK_PX)
    matcher.setUniquenessRatio(10)
    matcher.setDisp12MaxDiff(1)
    matcher.setSpeckleWindowSize(100)
    # Unlike SGBM, StereoBM takes this range in sixteenths of a pixel.
    matcher.setSpeckleRange(2 * _STEPS_PER_PX)
    return matcher


def padded_grey(view: Image, range_px: int) -> Array:
    """The matcher leaves its first `range_px` columns empty, and half a block on every side."""
    top = bottom = right = _MARGIN_PX
    left = range_px + _MARGIN_PX
    return cv2.copyMakeBorder(to_grey(view), top, bottom, left, right, cv2.BORDER_REPLICATE)


def stereo_bm_disparity(left: Image, right: Image, range_px: int) -> FloatMap:
    """(H, W) float32 disparity in pixels, with holes filled as SGBM's are."""
    steps = make_matcher(range_px).compute(
        padded_grey(left, range_px), padded_grey(right, range_px)
    )
    inner = steps[_MARGIN_PX:-_MARGIN_PX, range_px + _MARGIN_PX : -_MARGIN_PX]
    return fill_holes(inner.astype(np.float32) / _STEPS_PER_PX)
