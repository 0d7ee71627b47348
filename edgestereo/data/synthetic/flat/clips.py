"""Procedural clips: a stereo camera that slides, pans and zooms through one still scene."""

from functools import lru_cache

import cv2
import numpy as np

from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.camera_effects import apply_camera_effects
from edgestereo.data.synthetic.flat.layout import Layout
from edgestereo.data.synthetic.flat.rendering import Surface, render_views
from edgestereo.data.synthetic.textures import TextureSampler
from edgestereo.formats.arrays import Size

CLIP_FRAMES = 10
# Scenes have this size whatever the frames', so that a small frame shows as much as a large one.
_SCENE_WIDTH_PX, _RANGE_PX = 512, 48
# The camera's travel to each side, in baselines. More would show steep surfaces from behind.
_SLIDE = 1.3
_VISIBLE_FRACTIONS = (0.55, 0.8)


@lru_cache(maxsize=32)
def _surfaces(seed: int, clip: int, size: Size) -> list[Surface]:
    rng, textures = np.random.default_rng([seed, clip, 3]), TextureSampler(seed, photographs=True)
    return Layout(rng, textures, size, _RANGE_PX).surfaces(too_near_share=0)


class ProceduralClips:
    def __init__(self, size: Size, seed: int) -> None:
        self._size, self._seed = size, seed
        self._scene = Size(_SCENE_WIDTH_PX, round(_SCENE_WIDTH_PX * size.height / size.width))

    def frame(self, clip: int, frame: int) -> StereoSample:
        # The zoom and the position of the visible part, in the clip's first and last frames.
        first, last = np.random.default_rng([self._seed, clip, 4]).random((2, 3))
        progress = frame / (CLIP_FRAMES - 1)
        zoom, *place = first + (last - first) * progress
        share = float(np.interp(zoom, (0, 1), _VISIBLE_FRACTIONS))
        width, height = np.multiply(self._scene, share).astype(int)
        x, y = (np.multiply(self._scene, place) * (1 - share)).astype(int)
        visible, offset = np.s_[y : y + height, x : x + width], _SLIDE * (2 * progress - 1)
        left, right = render_views(_surfaces(self._seed, clip, self._scene), self._scene, offset)
        *views, disparity_px = (
            cv2.resize(each[visible], self._size, interpolation=cv2.INTER_AREA)
            for each in (left.colours, right.colours, left.disparity_px)
        )
        rng = np.random.default_rng([self._seed, clip, frame, 5])
        scale = np.float32(self._size.width / width)
        return StereoSample(*apply_camera_effects(rng, *views), np.maximum(disparity_px, 0) * scale)
