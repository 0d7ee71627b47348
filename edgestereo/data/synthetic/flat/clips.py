"""Procedural clips: a stereo camera that slides, pans and zooms through one still scene."""

from functools import lru_cache

import cv2
import numpy as np

from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.camera_effects import photograph_pair
from edgestereo.data.synthetic.flat.layout import Layout
from edgestereo.data.synthetic.flat.rendering import LEFT_SHIFT, RIGHT_SHIFT, Surface, render_view
from edgestereo.data.synthetic.textures import Painter
from edgestereo.formats.arrays import Size

CLIP_FRAMES = 10
# Scenes have this size whatever the frames', so that a small frame shows as much as a large one.
_SCENE_WIDTH_PX, _RANGE_PX = 512, 48
# In baselines to each side. Further, a steep surface would be seen from behind.
_SLIDE = 1.3
_SEEN_SHARES = (0.55, 0.8)


class ProceduralClips:
    def __init__(self, size: Size, seed: int) -> None:
        self._size, self._seed, self._painter = size, seed, Painter(seed, photographs=True)
        self._scene = Size(_SCENE_WIDTH_PX, round(_SCENE_WIDTH_PX * size.height / size.width))

    def surfaces(self, clip: int) -> list[Surface]:
        rng = np.random.default_rng([self._seed, clip, 3])
        return Layout(rng, self._painter, self._scene, _RANGE_PX).surfaces(too_near_share=0)

    def frame(self, clip: int, frame: int) -> StereoSample:
        # The share of the scene that is seen, and where, at the clip's two ends.
        first, last = np.random.default_rng([self._seed, clip, 4]).random((2, 3))
        progress = frame / (CLIP_FRAMES - 1)
        zoom, *place = first + (last - first) * progress
        share = float(np.interp(zoom, (0, 1), _SEEN_SHARES))
        width, height = np.multiply(self._scene, share).astype(int)
        x, y = (np.multiply(self._scene, place) * (1 - share)).astype(int)
        left, right = (
            render_view(
                _cached_surfaces(self, clip), self._scene, _SLIDE * (2 * progress - 1) + shift
            )
            for shift in (LEFT_SHIFT, RIGHT_SHIFT)
        )
        *views, disparity_px = (
            cv2.resize(
                each[y : y + height, x : x + width], self._size, interpolation=cv2.INTER_AREA
            )
            for each in (left.colours, right.colours, left.disparity_px)
        )
        rng = np.random.default_rng([self._seed, clip, frame, 5])
        scale = np.float32(self._size.width / width)
        return StereoSample(*photograph_pair(rng, *views), np.maximum(disparity_px, 0) * scale)


_cached_surfaces = lru_cache(maxsize=32)(ProceduralClips.surfaces)
