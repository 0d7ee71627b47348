"""An endless, seeded supply of procedural stereo samples with exact ground truth."""

import copy
from functools import lru_cache

import numpy as np

from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.camera_effects import photograph_pair
from edgestereo.data.synthetic.flat.layout import Layout
from edgestereo.data.synthetic.flat.rendering import LEFT_SHIFT, RIGHT_SHIFT, View, render_view
from edgestereo.data.synthetic.hazards import add_hazards
from edgestereo.data.synthetic.textures import Painter
from edgestereo.formats.arrays import Size

# A run of this many scenes is followed by the same scenes in a mirror, which halves the drawing.
_RUN_LENGTH = 48


class ProceduralScenes:
    """Each sample depends on the arguments and its index alone.

    `too_near_share` of the scenes hold an object beyond `max_disparity_px`, from which the
    confidence output learns what it cannot measure. `hazard_share` get wires, fences and other
    near obstacles. It and `photographs` need scikit-image.
    """

    def __init__(
        self,
        size: Size,
        max_disparity_px: int,
        *,
        seed: int,
        too_near_share: float = 0.0,
        hazard_share: float = 0.0,
        photographs: bool = True,
    ) -> None:
        self._size, self._max_disparity_px = size, max_disparity_px
        self._seed, self._too_near_share = seed, too_near_share
        self._hazard_share = hazard_share
        self._painter = Painter(seed, photographs=photographs)

    def __getitem__(self, index: int) -> StereoSample:
        run, place = divmod(index, _RUN_LENGTH)
        left, right, sky_px = _cached_scene(self, run // 2 * _RUN_LENGTH + place)
        if run % 2:
            left, right = _mirrored(right), _mirrored(left)
        rng = np.random.default_rng([self._seed, index, 1])
        # With no hazards nothing is drawn from `rng`, which keeps the samples of stored runs.
        if self._hazard_share and rng.random() < self._hazard_share:
            left, right = copy.deepcopy((left, right))
            add_hazards(rng, left, right, self._max_disparity_px)
        views = photograph_pair(rng, left.colours, right.colours)
        sky = np.abs(left.disparity_px - sky_px) < 1e-4
        return StereoSample(*views, left.disparity_px, no_distance=sky)

    def views(self, scene: int) -> tuple[View, View]:
        """Both views of a scene, before any camera effect."""
        return self._scene(scene)[:2]

    def _scene(self, scene: int) -> tuple[View, View, float]:
        rng = np.random.default_rng([self._seed, scene, *self._size])
        layout = Layout(rng, self._painter, self._size, self._max_disparity_px)
        surfaces = layout.surfaces(self._too_near_share)
        return (
            render_view(surfaces, self._size, LEFT_SHIFT),
            render_view(surfaces, self._size, RIGHT_SHIFT),
            layout.sky_px,
        )


_cached_scene = lru_cache(maxsize=_RUN_LENGTH)(ProceduralScenes._scene)


def _mirrored(view: View) -> View:
    return View(view.colours[:, ::-1].copy(), view.disparity_px[:, ::-1].copy())
