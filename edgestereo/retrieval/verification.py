"""Geometric verification: whether two views show the same place, from matched local features.

A global descriptor says only that two views look alike, as any two streets do. Views of one place
also have SIFT matches that agree with one camera motion, and that are spread over the image.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.formats.pixels import to_grey
from edgestereo.retrieval.entries import decode_thumbnail, encode_thumbnail

_MAX_FEATURES = 1000
# Lowe's ratio test (IJCV 2004).
_MAX_DISTANCE_RATIO = 0.8
# Of the image's diagonal: 2.5 px at 400x300, for keypoint error and mild lens distortion.
_TOLERANCE = 0.005
# How often unrelated views may be expected to agree as well by chance.
_MAX_FALSE_ALARMS = 1e-6
_GRID = 4
_BLANK_SIDE_PX, _BLANK_GREY_LEVELS = 64, 3


class Features(NamedTuple):
    size: Size
    points: Array  # (N, 2) float32 pixels
    descriptors: Array  # (N, 128) float32, of unit length


class Verifier:
    """Compares one query's left view with the thumbnails of its matches."""

    def __init__(self, view: Image) -> None:
        # A camera may reuse its buffer before a verdict is asked for.
        self._view, self._features = view.copy(), dict[int, Features]()

    def __call__(self, thumbnail: bytes) -> bool:
        other = detect_features(decode_thumbnail(thumbnail))
        # The query is shrunk and compressed as the thumbnail was, so both hold the same detail.
        if (pixels := math.prod(other.size)) not in self._features:
            shrunk = decode_thumbnail(encode_thumbnail(self._view, pixels))
            self._features[pixels] = detect_features(shrunk)
        return is_same_place(self._features[pixels], other)


def is_blank(view: Image) -> bool:
    """Whether a view holds nothing but smooth shading and sensor noise."""
    # Shrinking averages the noise away. Second differences then cancel the shading.
    size = Size(*(min(side, _BLANK_SIDE_PX) for side in size_of(view)))
    small = cv2.resize(to_grey(view).astype(np.float32), size, interpolation=cv2.INTER_AREA)
    detail = np.abs(small - cv2.blur(small, (5, 5)))[2:-2, 2:-2]
    return not detail.size or bool(np.quantile(detail, 0.995) < _BLANK_GREY_LEVELS)


def detect_features(view: Image) -> Features:
    """Detect RootSIFT features (Arandjelovic and Zisserman, CVPR 2012) at full contrast."""
    grey = to_grey(view)
    darkest, brightest = np.quantile(grey, [0.01, 0.99])
    grey = ((grey - darkest) * 255 / max(brightest - darkest, 16)).clip(0, 255).astype(np.uint8)
    keypoints, found = cv2.SIFT.create(_MAX_FEATURES).detectAndCompute(grey, None)
    points = np.array([each.pt for each in keypoints], np.float32).reshape(-1, 2)
    histograms = np.asarray(found if keypoints else [], np.float32).reshape(-1, 128)
    descriptors = np.sqrt(histograms / histograms.sum(1, keepdims=True).clip(1))
    return Features(size_of(view), points, descriptors)


def is_same_place(query: Features, other: Features) -> bool:
    """Whether enough matches, over enough of the query, agree with one camera motion."""
    first, second = _match(query, other)
    moved = np.linalg.norm(first / query.size - second / other.size, axis=1) > 2 * _TOLERANCE

    def coverage(used: Array, rows: tuple[float, float]) -> float:
        """The share of the textured cells, in a grid over these rows, that hold inliers."""
        models = _significant_inliers(first[used], second[used], other.size)
        cells = max((_count_cells(inliers / query.size, rows) for inliers in models), default=0)
        return cells / max(1, _count_cells(query.points / query.size, rows))

    # One shared object, such as a sign, covers too little. A bonnet or a caption matches in every
    # frame at the same pixels, so matches that did not move count only in the middle rows.
    return coverage(moved, (0, 1)) > 1 / 4 or coverage(np.ones_like(moved), (1 / 4, 3 / 4)) > 1 / 2


def _match(query: Features, other: Features) -> tuple[Array, Array]:
    """Return the points of mutual nearest neighbours that pass the ratio test: two (N, 2)."""
    if min(len(query.points), len(other.points)) < 2:
        return query.points[:0], other.points[:0]
    squares = (2 - 2 * query.descriptors @ other.descriptors.T).clip(0)
    nearest, (best, runner_up) = squares.argmin(1), np.partition(squares, 1, axis=1)[:, :2].T
    mutual = squares.argmin(0)[nearest] == np.arange(len(nearest))
    kept = mutual & (best < _MAX_DISTANCE_RATIO**2 * runner_up)
    first, second = query.points[kept], other.points[nearest[kept]]
    # SIFT reports a point once for each of its orientations, which is no further evidence.
    distinct = np.unique(first.round(), axis=0, return_index=True)[1]
    return first[distinct], second[distinct]


def _count_cells(points: Array, rows: tuple[float, float]) -> int:
    """Count the cells that hold two or more points, given from 0 to 1. One may be by chance."""
    return int((np.histogramdd(points, _GRID, [(0, 1), rows])[0] > 1).sum())


def _significant_inliers(first: Array, second: Array, size: Size) -> list[Array]:
    """Return the inliers among `first` of each motion model whose support chance cannot explain.

    A fundamental matrix fits any rigid scene. A homography fits the cases that leave that matrix
    undefined: a flat or distant scene, and a camera that only turned.
    """
    if len(first) < 8:
        return []
    diagonal, area = math.hypot(*size), size.width * size.height
    tolerance_px = _TOLERANCE * diagonal
    ours, theirs = (np.column_stack([each, np.ones(len(each))]) for each in (first, second))
    # Each model has its minimal sample, the residual of every point against every other, and the
    # share of the image in which a random point would be an inlier.
    models = []
    homography = cv2.findHomography(first, second, cv2.RANSAC, tolerance_px)[0]
    fundamental = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, tolerance_px, 0.999)[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        if homography is not None:
            x, y, scale = homography @ ours.T
            mapped = np.column_stack([x / scale, y / scale])
            residuals_px = np.linalg.norm(mapped[:, None] - second, axis=2)
            models.append((4, residuals_px, math.pi * tolerance_px**2 / area))
        if fundamental is not None:
            lines = ours @ fundamental[:3].T
            residuals_px = np.abs(lines @ theirs.T) / np.hypot(lines[:, :1], lines[:, 1:2])
            models.append((7, residuals_px, 2 * tolerance_px * diagonal / area))
    return [
        first[np.diagonal(residuals_px) < tolerance_px]
        for sample, residuals_px, share in models
        if _is_significant(residuals_px < tolerance_px, sample, share)
    ]


def _is_significant(agrees: Array, sample: int, uniform_chance: float) -> bool:
    """The a-contrario test of Moisan and Stival (IJCV 2004), on an (N, N) table of agreement.

    The diagonal holds the matches. The other cells pair points wrongly, and so show the chance of
    agreement where features crowd together, as they do along a horizon.
    """
    count, inliers = len(agrees), int(agrees.trace())
    if inliers <= sample:
        return False
    chance = max(uniform_chance, (agrees.sum() - inliers) / (count * (count - 1)))
    # A minimal sample gives up to three models.
    tests = 3 * (count - sample) * math.comb(count, inliers) * math.comb(inliers, sample)
    return math.log(tests) + (inliers - sample) * math.log(chance) < math.log(_MAX_FALSE_ALARMS)
