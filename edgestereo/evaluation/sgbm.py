"""OpenCV's semi-global matcher, run as a careful user would."""

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, FloatMap, Image
from edgestereo.formats.pixels import to_grey

_STEPS_PER_PX = 16


def make_matcher(range_px: int) -> cv2.StereoSGBM:
    return cv2.StereoSGBM.create(
        numDisparities=range_px,
        blockSize=5,
        P1=200,
        P2=800,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )


def padded_grey(view: Image, range_px: int) -> Array:
    """The matcher leaves its first `range_px` columns empty, so those are padding."""
    return cv2.copyMakeBorder(to_grey(view), 0, 0, range_px, 0, cv2.BORDER_REPLICATE)


def sgbm_disparity(left: Image, right: Image, range_px: int) -> FloatMap:
    steps = make_matcher(range_px).compute(
        padded_grey(left, range_px), padded_grey(right, range_px)
    )
    return fill_holes(steps[:, range_px:].astype(np.float32) / _STEPS_PER_PX)


def fill_holes(disparity_px: FloatMap) -> FloatMap:
    """Holes are background, so each takes the smaller of its row's nearest positive values."""
    known_px = np.where(disparity_px > 0, disparity_px, np.inf)
    filled_px = np.minimum(_carried_right(known_px), _carried_right(known_px[:, ::-1])[:, ::-1])
    return np.where(np.isfinite(filled_px), filled_px, 0).astype(np.float32)


def _carried_right(known_px: FloatMap) -> FloatMap:
    columns = np.where(np.isfinite(known_px), np.arange(known_px.shape[1]), 0)
    return np.take_along_axis(known_px, np.maximum.accumulate(columns, axis=1), axis=1)
