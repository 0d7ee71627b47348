"""A stereo pair with its ground truth."""

from dataclasses import dataclass

from edgestereo.formats.arrays import FloatMap, Image, Mask


@dataclass(frozen=True)
class StereoSample:
    left: Image
    right: Image
    disparity_px: FloatMap  # of the left view; NaN where unknown
    non_occluded: Mask | None = None  # None where the source does not say
