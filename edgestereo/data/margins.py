"""What lies around a real frame: black left by rectification, and padding to the network's size."""

import numpy as np
from numpy.random import Generator

from edgestereo.data.sample import StereoSample
from edgestereo.formats.arrays import Array, Mask, Size, size_of

_BLACK_CHANCE, _PADDED_CHANCE = 0.06, 0.25
_MAX_BLACK_PX, _MAX_PADDING_PX = 24, 16


def with_margins(rng: Generator, sample: StereoSample) -> StereoSample:
    """Margins have no truth. They only must not mislead the pixels beside them."""
    left, right, gt_disparity_px = sample.left, sample.right, sample.disparity_px
    masks = [sample.non_occluded, sample.no_distance]
    if rng.random() < _BLACK_CHANCE:
        seen_left, seen_right = (_seen(rng, size_of(left)) for _ in range(2))
        left, right = left * seen_left[..., None], right * seen_right[..., None]
        gt_disparity_px = np.where(seen_left, gt_disparity_px, np.float32(np.nan))
        masks = [None if mask is None else mask & seen_left for mask in masks]
    if rng.random() < _PADDED_CHANCE:
        rows, columns = rng.integers(_MAX_PADDING_PX + 1, size=2).tolist()

        def padded(values: Array, **how: object) -> Array:
            height, width = values.shape[:2]
            widths = [(rows, rows), (columns, columns), (0, 0)][: values.ndim]
            inner = values[rows : height - rows, columns : width - columns]
            return np.asarray(np.pad(inner, widths, **how))  # type: ignore[call-overload]

        left, right = padded(left, mode="edge"), padded(right, mode="edge")
        gt_disparity_px = padded(gt_disparity_px, constant_values=np.nan)
        masks = [None if mask is None else padded(mask) for mask in masks]
    return StereoSample(left, right, gt_disparity_px, *masks)


def _seen(rng: Generator, size: Size) -> Mask:
    """All but a leaning, bowed strip along some of the four sides."""

    def inside(across_px: int, along_px: int) -> Mask:
        along = np.linspace(-1, 1, along_px)
        first_px, last_px = (
            np.polyval(rng.uniform(-0.5, 0.5, 3), along) * _MAX_BLACK_PX for _ in range(2)
        )
        place = np.arange(across_px)[:, None]
        return np.asarray((place >= first_px) & (place < across_px - last_px))

    return inside(size.height, size.width) & inside(size.width, size.height).T
