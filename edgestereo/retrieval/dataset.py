"""The paper's data set: each clip is a class, and each frame comes in affine variants."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.datasets.training_sets import OwnPairs, SceneFlow
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.flat.clips import CLIP_FRAMES, ProceduralClips
from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, FloatMap, Image, Size, size_of
from edgestereo.formats.pairs import PairFiles, find_pairs, list_folder
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.retrieval.descriptors import stretched
from edgestereo.retrieval.recipe import RetrievalRecipe

Clip = Sequence[Callable[[], StereoSample]]
Matcher = Callable[[Image, Image], FloatMap]
_MAX_TURN, _MAX_SHEAR, _MAX_SHIFT, _MAX_OCTAVES = 0.35, 0.2, 0.12, 0.25
_CACHE_PIXELS = 50_000_000
# Apart from every training seed, so that these clips and textures are never trained on.
_UNSEEN_SEED = 2**32 + 4


class Item(NamedTuple):
    clip: int
    frame: int
    variant: int  # 0 is the frame itself


def affine_variant(rng: Generator, sample: StereoSample) -> StereoSample:
    """Alike for both views and the disparity, whose values follow the change of width."""
    size, (turn, shear) = size_of(sample.left), rng.uniform(-1, 1, 2) * (_MAX_TURN, _MAX_SHEAR)
    scale, flip = 2 ** rng.uniform(-_MAX_OCTAVES, _MAX_OCTAVES), rng.choice([1, -1])
    cos, sin = np.cos(turn), np.sin(turn)
    linear = scale * np.array([[cos, -sin], [sin, cos]]) @ np.array([[flip, shear], [0, 1]])
    centre = np.subtract(size, 1) / 2
    shift = centre - linear @ centre + rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * size

    def moved(values: Array) -> Array:
        matrix = np.column_stack([linear, shift])
        return cv2.warpAffine(values, matrix, size, borderMode=cv2.BORDER_REFLECT)

    disparity_px = moved(sample.disparity_px) * np.float32(scale)
    return StereoSample(moved(sample.left), moved(sample.right), disparity_px)


def resized(sample: StereoSample, size: Size) -> StereoSample:
    disparity_px = cv2.resize(sample.disparity_px, size, interpolation=cv2.INTER_NEAREST_EXACT)
    disparity_px = disparity_px * np.float32(size.width / size_of(sample.left).width)
    return StereoSample(stretched(sample.left, size), stretched(sample.right, size), disparity_px)


class ClipSet:
    """With `unseen`, it is the clips that follow those of training."""

    def __init__(
        self, recipe: RetrievalRecipe, data: Path, matcher: Matcher | None, *, unseen: bool = False
    ) -> None:
        self._recipe, self._matcher = recipe, matcher
        self.clips = _find_clips(recipe, data / Path(recipe.path).expanduser(), unseen)
        if len(self.clips) < 2 and not unseen:
            raise InputError(
                f"{data / recipe.path} holds under two clips. Give a folder for each class."
            )
        self.training, self.test = list[Item](), list[Item]()
        for number, clip in enumerate(self.clips):
            items = [
                Item(number, f, v) for f in range(len(clip)) for v in range(recipe.variants + 1)
            ]
            order = np.random.default_rng([recipe.seed, number]).permutation(len(items))
            count = min(round(len(items) * recipe.test_share), len(items) - 1)
            self.test += [items[place] for place in sorted(order[:count])]
            self.training += [items[place] for place in sorted(order[count:])]
        self._frame = lru_cache(_CACHE_PIXELS // (recipe.width * recipe.height))(self._read_frame)

    def _read_frame(self, clip: int, frame: int) -> StereoSample:
        sample = resized(self.clips[clip][frame](), self._recipe.size)
        known = np.isfinite(sample.disparity_px) & (self._recipe.disparity == "truth")
        # Before any variant: a turn or a shear would break the rectification.
        lacking = self._matcher and not known.all()
        guess_px = self._matcher(sample.left, sample.right) if self._matcher and lacking else 0
        disparity_px = np.where(known, sample.disparity_px, guess_px).astype(np.float32)
        return StereoSample(sample.left, sample.right, disparity_px)

    def read(self, item: Item) -> StereoSample:
        sample = self._frame(item.clip, item.frame)
        rng = np.random.default_rng([self._recipe.seed, *item])
        return affine_variant(rng, sample) if item.variant else sample


def _find_clips(recipe: RetrievalRecipe, root: Path, unseen: bool) -> list[Clip]:
    if recipe.data == "procedural":
        made = ProceduralClips(recipe.size, _UNSEEN_SEED if unseen else recipe.seed)
        frames = range(CLIP_FRAMES)
        return [
            [partial(made.frame, clip, each) for each in frames] for clip in range(recipe.clips)
        ]
    wanted = slice(recipe.clips, 2 * recipe.clips) if unseen else slice(recipe.clips)
    if recipe.data == "folders":
        return [_folder_clip(each) for each in [p for p in list_folder(root) if p.is_dir()][wanted]]
    stored = SceneFlow(root)
    one_pass = [name for name in stored.names if "/frames_cleanpass" in name] or stored.names
    clips = groupby(one_pass, lambda name: name.rpartition("/")[0])
    found: list[Clip] = [[partial(stored.read, name) for name in names] for _, names in clips]
    return found[wanted]


def _folder_clip(folder: Path) -> Clip:
    if (folder / "disparity").is_dir():
        labelled = OwnPairs(folder)
        return [partial(labelled.read, name) for name in labelled.names]
    return [partial(_unlabelled, pair) for pair in find_pairs(folder)]


def _unlabelled(pair: PairFiles) -> StereoSample:
    left, right = to_rgb_pair(*pair.read())
    return StereoSample(left, right, np.full(left.shape[:2], np.nan, np.float32))
