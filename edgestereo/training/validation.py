"""Scoring a network that is in training, on scenes that it is not trained on."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edgestereo.data.datasets.training_sets import OwnPairs
from edgestereo.data.metrics import mean_errors, measure_errors
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.replay import RenderedScenes
from edgestereo.data.synthetic.store import SceneStore
from edgestereo.errors import InputError
from edgestereo.formats.arrays import FloatMap, Image, Size, size_of
from edgestereo.network.model import StereoNetwork
from edgestereo.runtime.letterbox import plan_letterbox
from edgestereo.runtime.picture import colour_range_px, colourise
from edgestereo.training.recipe import PROCEDURAL, RENDERED
from edgestereo.training.task import Validation

BAD_PX = 2.0
# Above every seed that a recipe may have, so these scenes and textures are never trained on.
_SEED = 2**32
_SIZE, _RANGE_PX = Size(384, 192), 96
_HAZARD_SHARE = 0.25
_PICTURES = 4


class ValidationScenes:
    """An even spread of a folder's, or else rendered or procedural ones."""

    def __init__(self, count: int, folder: Path | None = None, *, rendered: bool = False) -> None:
        self._rendered = rendered
        self._count, self._own = count, OwnPairs(folder) if folder else None
        # A fault in these must show now, and not hours into the run.
        if self._own and not any([np.isfinite(each.disparity_px).any() for each in self]):  # noqa: C419
            raise InputError(f"{folder} holds no known disparity. Validate on another folder.")

    def __str__(self) -> str:
        return "your pairs" if self._own else f"{RENDERED if self._rendered else PROCEDURAL} scenes"

    def __iter__(self) -> Iterator[StereoSample]:
        if self._own is None and self._rendered:
            return map(_rendered_sample, range(self._count))
        if self._own is None:
            scenes = ProceduralScenes(_SIZE, _RANGE_PX, seed=_SEED)
            return (scenes[index] for index in range(self._count))
        names = self._own.names
        count = min(self._count, len(names))
        return map(self._own.read, (names[index * len(names) // count] for index in range(count)))


def _rendered_sample(number: int) -> StereoSample:
    """A crop of a scene of its own. What has no distance is not scored."""
    scenes = RenderedScenes(SceneStore(_SEED), _SIZE, _RANGE_PX, _SEED, _HAZARD_SHARE)
    sample = scenes.replay(np.random.default_rng([_SEED, number]), range(number, number + 1))
    gt_disparity_px = np.where(sample.disparity_px > 0, sample.disparity_px, np.float32(np.nan))
    return replace(sample, disparity_px=gt_disparity_px)


@torch.no_grad()
def validate_network(
    network: StereoNetwork, scenes: ValidationScenes, device: torch.device
) -> Validation:
    network.eval()
    per_image, pictures = [], {}
    for index, sample in enumerate(scenes):
        letterbox = plan_letterbox(size_of(sample.left), size=None, sizes=None, max_scale=1)
        views = (
            torch.from_numpy(letterbox.to_network(each)) for each in (sample.left, sample.right)
        )
        output = network(*(view.to(device) for view in views))[0]
        estimate_px = letterbox.disparity_px(letterbox.cropped(output.cpu().numpy()))
        per_image.append(measure_errors(estimate_px, sample.disparity_px, BAD_PX))
        if index < _PICTURES:
            pictures[f"view, truth and estimate/{index}"] = _compare(sample, estimate_px)
    errors = mean_errors(per_image)
    assert errors is not None, "some truth is known"
    summary = f"EPE {errors.epe_px:.2f} px, {errors.bad_percent:.1f}% off by over {BAD_PX:g} px"
    figures = {"epe_px": errors.epe_px, "bad_percent": errors.bad_percent}
    return Validation(figures, f"{summary}, on {scenes}", pictures)


def _compare(sample: StereoSample, estimate_px: FloatMap) -> Image:
    known = np.isfinite(sample.disparity_px)
    estimate_px = np.nan_to_num(estimate_px, posinf=0)
    gt_disparity_px = np.where(known, sample.disparity_px, estimate_px)
    range_px = colour_range_px(gt_disparity_px)
    truth = colourise(gt_disparity_px, range_px) * known[..., None]
    return np.hstack([sample.left, truth, colourise(estimate_px, range_px)])
