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
    non_occluded: Mask | None = None  # None where the source does not say
    no_distance: Mask | None = None  # blank sky, or a blank frame; None where not said


def read_sample(
    left: Path, right: Path, truth: Path, read_truth: Callable[[Path], FloatMap]
) -> StereoSample:
    views = to_rgb_pair(*read_views(left, right))
    return StereoSample(*views, fitting(read_truth(truth), truth, views[0], left))


def fitting(values: Array, path: Path, view: Image, view_path: Path) -> Array:
    if size_of(values) != size_of(view):
        raise InputError(
            f"{path} is {size_of(values)}, but {view_path} is {size_of(view)}. "
            "Use images and truth of one resolution."
        )
    return values
