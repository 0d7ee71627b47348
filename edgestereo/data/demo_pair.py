"""A pair with known truth that needs no download."""

import importlib.util
from typing import NamedTuple

from edgestereo.data.sample import StereoSample
from edgestereo.data.scenes import ProceduralScenes
from edgestereo.formats.arrays import Size, size_of
from edgestereo.geometry.rig import Rig

_RENDERED_SIZE, _RENDERED_RANGE_PX, _RENDERED_SEED = Size(640, 384), 64, 2**32 + 1


class DemoPair(NamedTuple):
    description: str
    sample: StereoSample
    rig: Rig


def motorcycle() -> DemoPair:
    """The figures are from the documentation of `skimage.data.stereo_motorcycle`."""
    from skimage.data import stereo_motorcycle

    sample = StereoSample(*stereo_motorcycle())
    rig = Rig(
        focal_px=994.978,
        baseline_m=0.193001,
        doffs_px=31.086,
        centre_px=(311.193, 254.877),
        size=size_of(sample.left),
    )
    return DemoPair("Middlebury's Motorcycle (Scharstein et al., GCPR 2014)", sample, rig)


def rendered_scene() -> DemoPair:
    scenes = ProceduralScenes(
        _RENDERED_SIZE, _RENDERED_RANGE_PX, seed=_RENDERED_SEED, photographs=False
    )
    rig = Rig(focal_px=500, baseline_m=0.12).for_frame(_RENDERED_SIZE)
    return DemoPair("a rendered scene (install scikit-image for a photograph)", scenes[0], rig)


def demo_pair() -> DemoPair:
    return motorcycle() if importlib.util.find_spec("skimage") else rendered_scene()
