"""Noticing views that are swapped or not rectified, from a few distinct points."""

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image, size_of
from edgestereo.formats.pixels import to_grey
from edgestereo.geometry.vertical_alignment import row_offset_px

_WIDTH_PX, _ALIGNED_SHARE = 640, 0.2
_MIN_MATCHES, _MAX_DISTANCE_RATIO = 20, 0.7
_MAX_ROW_ERROR_PX, _MIN_SHIFT_PX, _SWAPPED_SHARE = 1.5, 1.0, 0.7
# KITTI's own pairs are off by up to half a row.
_MAX_ROW_OFFSET_PX = 0.75


def matched_points(left: Image, right: Image) -> tuple[Array, Array]:
    """Two (N, 2) arrays of pixels, refined to a fraction of one."""
    views, detector = [to_grey(left), to_grey(right)], cv2.ORB.create(500, nlevels=2)
    (points, codes), (others, other_codes) = (detector.detectAndCompute(v, None) for v in views)
    if min(len(points), len(others)) < 2:
        return np.empty((0, 2)), np.empty((0, 2))
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
    rivals = matcher.knnMatch(codes, other_codes, k=2)
    # A repeated pattern, such as a chessboard, sends many points to one.
    back = {each.queryIdx: each.trainIdx for each in matcher.match(other_codes, codes)}
    found = np.array(
        [
            (points[best.queryIdx].pt, others[best.trainIdx].pt)
            for best, second in rivals
            if best.distance < _MAX_DISTANCE_RATIO * second.distance
            and back[best.trainIdx] == best.queryIdx
        ],
        np.float32,
    ).reshape(-1, 2, 2)
    first, second = found[:, 0].copy(), found[:, 1].copy()
    if not len(found):
        return first, second
    refined, tracked, _ = cv2.calcOpticalFlowPyrLK(
        views[0],
        views[1],
        first,
        second,
        winSize=(11, 11),
        maxLevel=0,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return first[tracked.ravel() == 1], refined[tracked.ravel() == 1]


def find_misalignment(left: Image, right: Image) -> str | None:
    """A warning with its remedy. None where the views look right, or show too little to tell."""
    if np.array_equal(left, right) and np.ptp(left):
        return "The two views are one picture. Give the other camera's view too."
    size = size_of(left)
    scale = min(1, _WIDTH_PX / max(size.width, size.height / 2))
    if min(size) * scale < 64:
        return None
    views = (cv2.resize(v, None, None, scale, scale, cv2.INTER_AREA) for v in (left, right))
    first, second = matched_points(*views)
    if len(first) < _MIN_MATCHES:
        return None
    shifts_px, row_errors_px = (first - second).T
    # Wrong matches can be the many, but do not fall on their own row by chance.
    aligned = np.sum(np.abs(row_errors_px) <= _MAX_ROW_ERROR_PX)
    if aligned <= _ALIGNED_SHARE * (len(first) - _MIN_MATCHES):
        row_error_px = np.median(np.abs(row_errors_px))
        return (
            f"The views look unrectified: points are {row_error_px / scale:.0f} px apart "
            "vertically. Give the cameras' calibration, and check that the views are not swapped "
            "or rectified twice. For a few pixels, --level-rows may be enough."
        )
    if np.mean(shifts_px < -_MIN_SHIFT_PX) > _SWAPPED_SHARE:
        return "The views look swapped. Give the left camera's view first, or add --swap."
    if abs(offset_px := row_offset_px(left, right) or 0) > _MAX_ROW_OFFSET_PX:
        return (
            f"The right view is {abs(offset_px):.1f} px too {'low' if offset_px > 0 else 'high'} "
            "for the network. Calibrate the cameras again, or add --level-rows."
        )
    return None
