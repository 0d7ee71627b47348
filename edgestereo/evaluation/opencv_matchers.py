"""OpenCV's semi-global and block matchers, as baselines with their usual filters on."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, FloatMap, Image
from edgestereo.formats.pixels import to_grey

_STEPS_PER_PX, _BM_BLOCK_PX = 16, 9


class OpenCvMatcher(NamedTuple):
    name: str
    create: Callable[[int], cv2.StereoMatcher]  # takes the disparity range in pixels
    margin_px: int  # the border that the matcher leaves empty on every side

    def pad(self, view: Image, range_px: int) -> Array:
        """Convert to grey, and pad the margin and the `range_px` columns that get no result."""
        top = bottom = right = self.margin_px
        left = range_px + self.margin_px
        return cv2.copyMakeBorder(to_grey(view), top, bottom, left, right, cv2.BORDER_REPLICATE)

    def disparity(self, left: Image, right: Image, range_px: int) -> FloatMap:
        """Return (H, W) float32 disparity in pixels, with its holes filled."""
        steps = self.create(range_px).compute(self.pad(left, range_px), self.pad(right, range_px))
        unpadded = steps[self.margin_px :, range_px + self.margin_px :][
            : len(left), : left.shape[1]
        ]
        return fill_holes(unpadded.astype(np.float32) / _STEPS_PER_PX)


def _create_sgbm(range_px: int) -> cv2.StereoMatcher:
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


def _create_stereo_bm(range_px: int) -> cv2.StereoMatcher:
    matcher = cv2.StereoBM.create(numDisparities=range_px, blockSize=_BM_BLOCK_PX)
    matcher.setUniquenessRatio(10)
    matcher.setDisp12MaxDiff(1)
    matcher.setSpeckleWindowSize(100)
    # Unlike SGBM, StereoBM takes this range in sixteenths of a pixel.
    matcher.setSpeckleRange(2 * _STEPS_PER_PX)
    return matcher


OPENCV_MATCHERS = {
    "sgbm": OpenCvMatcher("SGBM", _create_sgbm, 0),
    "stereobm": OpenCvMatcher("StereoBM", _create_stereo_bm, _BM_BLOCK_PX // 2),
}


def fill_holes(disparity_px: FloatMap) -> FloatMap:
    """Fill each hole with the smaller of its neighbours in the row, as most are background."""
    known_px = np.where(disparity_px > 0, disparity_px, np.inf)
    filled_px = np.minimum(_forward_fill(known_px), _forward_fill(known_px[:, ::-1])[:, ::-1])
    return np.where(np.isfinite(filled_px), filled_px, 0).astype(np.float32)


def _forward_fill(known_px: FloatMap) -> FloatMap:
    columns = np.where(np.isfinite(known_px), np.arange(known_px.shape[1]), 0)
    return np.take_along_axis(known_px, np.maximum.accumulate(columns, axis=1), axis=1)
