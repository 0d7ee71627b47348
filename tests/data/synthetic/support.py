"""Views and checks that the tests of synthetic scenes share."""

import cv2
import numpy as np

from edgestereo.data.synthetic.cropping import pixel_grid
from edgestereo.data.synthetic.flat.rendering import View
from edgestereo.data.synthetic.rendered_scenes import non_occluded
from edgestereo.formats.arrays import Size, size_of

FRAME, CROP = Size(176, 88), Size(96, 48)


FOCAL_PX, BASELINE_M, HEIGHT_M = 200, 0.3, 1.5


def matching_errors(left, right, disparity_px, where, offsets_px=(-0.3, 0, 0.3)):
    """The mean difference of the views when the right one is warped by truth plus each offset."""
    x, y = pixel_grid(size_of(left))
    warped = (cv2.remap(right, x - disparity_px + px, y, cv2.INTER_LINEAR) for px in offsets_px)
    return [np.abs(each - left)[where].mean() for each in warped]


def assert_truth_matches_best(left, right):
    where = non_occluded(left.disparity_px, right.disparity_px) & (left.disparity_px > 0)
    below, exact, above = matching_errors(left.colours, right.colours, left.disparity_px, where)
    assert exact < min(below, above)


def backdrop(size, disparity_px):
    shape = size[::-1]
    colours, disparity_px = np.full((*shape, 3), 100, "f4"), np.full(shape, disparity_px, "f4")
    return View(colours, disparity_px), View(colours.copy(), disparity_px.copy())
