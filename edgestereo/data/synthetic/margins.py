"""The margins of a real frame: those of rectification, and padding to the network's size."""

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.cropping import pixel_grid
from edgestereo.data.synthetic.random_values import log_uniform
from edgestereo.formats.arrays import Array, Image, Mask, size_of

_RECTIFIED_CHANCE, _PADDED_CHANCE = 0.1, 0.25
# OpenCV leaves black margins, and this project's rectification smears the raw frame's edge.
_BLACK_CHANCE = 0.65
_DEPTH_SHARES = (0.04, 0.25)  # of the frame's shorter side
_MAX_PADDING_PX = 16


def add_margins(rng: Generator, sample: StereoSample) -> StereoSample:
    """Give some samples margins. Those have no ground truth, so no loss applies in them."""
    left, right, disparity_px = sample.left, sample.right, sample.disparity_px
    masks = [sample.non_occluded, sample.no_distance]
    if rng.random() < _RECTIFIED_CHANCE:
        depth_px = min(size_of(left)) * log_uniform(rng, *_DEPTH_SHARES)
        black = rng.random() < _BLACK_CHANCE
        (left, valid_left), (right, _) = (
            _rectified(rng, view, depth_px, black=black) for view in (left, right)
        )
        disparity_px = np.where(valid_left, disparity_px, np.float32(np.nan))
        masks = [None if mask is None else mask & valid_left for mask in masks]
    if rng.random() < _PADDED_CHANCE:
        rows, columns = rng.integers(_MAX_PADDING_PX + 1, size=2).tolist()

        def padded(values: Array, **options: object) -> Array:
            height, width = values.shape[:2]
            widths = [(rows, rows), (columns, columns), (0, 0)][: values.ndim]
            inner = values[rows : height - rows, columns : width - columns]
            return np.asarray(np.pad(inner, widths, **options))  # type: ignore[call-overload]

        left, right = padded(left, mode="edge"), padded(right, mode="edge")
        disparity_px = padded(disparity_px, constant_values=np.nan)
        masks = [None if mask is None else padded(mask) for mask in masks]
    return StereoSample(left, right, disparity_px, *masks)


def _rectified(rng: Generator, view: Image, depth_px: float, *, black: bool) -> tuple[Image, Mask]:
    """Return the view with a slanted, curved margin along most sides, and where it is kept."""

    def margin_px(length_px: int) -> Array:
        bow, slant, middle = rng.uniform((-0.7, -0.3, -0.3), (0.3, 0.3, 1))
        return np.polyval((bow, slant, middle), np.linspace(-1, 1, length_px)) * depth_px

    width, height = size = size_of(view)
    x, y = pixel_grid(size)
    columns = x.clip(margin_px(height)[:, None], width - 1 - margin_px(height)[:, None])
    rows = y.clip(margin_px(width), height - 1 - margin_px(width))
    valid = (columns == x) & (rows == y)
    if black:
        return view * valid[..., None], valid
    smeared = cv2.remap(
        view, columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_NEAREST
    )
    return np.asarray(smeared), valid
