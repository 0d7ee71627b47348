"""The margins of a real frame: black from rectification, and padding to the network's size."""

import numpy as np
from numpy.random import Generator

from edgestereo.data.sample import StereoSample
from edgestereo.formats.arrays import Array, Mask, Size, size_of

_BLACK_CHANCE, _PADDED_CHANCE = 0.06, 0.25
_MAX_BLACK_PX, _MAX_PADDING_PX = 24, 16


def add_margins(rng: Generator, sample: StereoSample) -> StereoSample:
    """Give some samples margins. Those have no ground truth, so no loss applies in them."""
    left, right, disparity_px = sample.left, sample.right, sample.disparity_px
    masks = [sample.non_occluded, sample.no_distance]
    if rng.random() < _BLACK_CHANCE:
        valid_left, valid_right = (_valid_mask(rng, size_of(left)) for _ in range(2))
        left, right = left * valid_left[..., None], right * valid_right[..., None]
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


def _valid_mask(rng: Generator, size: Size) -> Mask:
    """Return a mask that leaves out a slanted, curved strip along some of the four sides."""

    def inside(across_px: int, along_px: int) -> Mask:
        along = np.linspace(-1, 1, along_px)
        first_px, last_px = (
            np.polyval(rng.uniform(-0.5, 0.5, 3), along) * _MAX_BLACK_PX for _ in range(2)
        )
        position = np.arange(across_px)[:, None]
        return np.asarray((position >= first_px) & (position < across_px - last_px))

    return inside(size.height, size.width) & inside(size.width, size.height).T
