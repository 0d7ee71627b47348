"""A stereo pair with its ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, FloatMap, Image, Mask, size_of
from edgestereo.formats.images import read_views
from edgestereo.formats.pixels import to_rgb_pair


@dataclass(frozen=True)
class StereoSample:
    left: Image
    right: Image
    disparity_px: FloatMap  # of the left view; not finite where unknown
    non_occluded: Mask | None = None  # None if the source has no such mask
    no_distance: Mask | None = None  # nothing to measure: blank sky, or a blank frame


def read_sample(
    left: Path, right: Path, gt: Path, read_gt: Callable[[Path], FloatMap]
) -> StereoSample:
    views = to_rgb_pair(*read_views(left, right))
    return StereoSample(*views, check_same_size(read_gt(gt), gt, views[0], left))


def check_same_size(values: Array, path: Path, other: Array, other_path: Path) -> Array:
    if size_of(values) != size_of(other):
        raise InputError(
            f"{path} is {size_of(values)}, but {other_path} is {size_of(other)}. "
            "Use images and ground truth of one resolution."
        )
    return values
