"""Scoring methods on a recipe's clips: on the paper's split, and on clips never trained on."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgestereo.data.sample import StereoSample
from edgestereo.errors import InputError, ModelError
from edgestereo.formats.arrays import Array
from edgestereo.formats.figures import drawing
from edgestereo.models.loading import load_model
from edgestereo.models.pretrained import bundled_stereo, initial_extractor
from edgestereo.models.torch_models import RetrievalModel
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import PRETRAINED
from edgestereo.retrieval.baselines import crow, wavelet_distances, wavelet_statistics
from edgestereo.retrieval.dataset import ClipSet, resized
from edgestereo.retrieval.descriptors import distances
from edgestereo.retrieval.recipe import RetrievalRecipe
from edgestereo.retrieval.scores import RECALLS, RetrievalScores, score_retrieval
from edgestereo.retrieval.task import match

log = logging.getLogger(__name__)

BASELINES = ("wavelet", "crow")
SPLITS = {"paper": "The paper's split", "unseen": "Clips never seen in training"}
Results = dict[str, dict[str, RetrievalScores]]
# The maps of a larger batch are fetched from the system anew at every layer, which is slow.
_BATCH_PIXELS = 150_000
_LABEL_LETTERS = 36


class Method(NamedTuple):
    describe: Callable[[Sequence[StereoSample]], Array]
    distances: Callable[[Array, Array], Array]


def _tensors(network: DescriptorExtractor, samples: Sequence[StereoSample]) -> list[Tensor]:
    fitted = [resized(each, network.spec.size) for each in samples]
    columns = zip(*((each.left, each.right, each.disparity_px) for each in fitted), strict=True)
    return [torch.from_numpy(np.stack(each)).to(network.mean.device) for each in columns]


def _learned(network: DescriptorExtractor, samples: Sequence[StereoSample]) -> Array:
    descriptors: Array = network(*_tensors(network, samples))[0].cpu().numpy()
    return descriptors


def _crow(network: DescriptorExtractor, samples: Sequence[StereoSample]) -> Array:
    """The two views' maps are joined before they are weighted."""
    maps = torch.cat(network.view_maps(*_tensors(network, samples)[:2]).chunk(2), 1)
    return np.array([crow(each) for each in maps.cpu().numpy()])


def open_method(name: str, recipe: RetrievalRecipe, device: torch.device) -> Method:
    """Untrained networks run at the recipe's size, and trained ones at their own."""
    if name == "wavelet":
        return Method(lambda some: np.array(list(map(wavelet_statistics, some))), wavelet_distances)
    if name == "crow":
        network = initial_extractor(recipe.spec.model_copy(update={"method": "lr"}))
        return Method(partial(_crow, network.to(device)), partial(distances, parts=1))
    if name in PRETRAINED:
        network = initial_extractor(PRETRAINED[name].model_copy(update={"size": recipe.size}))
    elif isinstance(model := load_model(name), RetrievalModel):
        network = model.source.network
    else:
        raise ModelError(f"{name} is no retrieval checkpoint. Give one from `retrieve train`.")
    describe = partial(_learned, network.folded().to(device))
    return Method(describe, partial(distances, parts=network.spec.parts))


@torch.no_grad()
def evaluate(
    recipe: RetrievalRecipe,
    data: Path,
    methods: Mapping[str, Method],
    track: Callable[[range], Iterable[int]] = iter,
) -> Results:
    stereo = bundled_stereo()
    results: Results = {}
    batch = max(1, _BATCH_PIXELS // (recipe.width * recipe.height))
    for split in SPLITS:
        clips = ClipSet(recipe, data, partial(match, stereo), unseen=split == "unseen")
        if len(clips.clips) < 2:
            log.warning("No clips follow the recipe's %d, so none can be unseen.", recipe.clips)
            continue
        classes: list[int] = []
        described: dict[str, list[Array]] = {name: [] for name in methods}
        for start in track(range(0, len(clips.test), batch)):
            samples = []
            for item in clips.test[start : start + batch]:
                try:
                    samples.append(clips.read(item))
                    classes.append(item.clip)
                except InputError as fault:
                    log.warning("Skipping a sample. %s", fault)
            for name, method in methods.items() if samples else ():
                described[name].extend(method.describe(samples))
        results[split] = {
            name: score_retrieval(np.array(described[name]), np.array(classes), method.distances)
            for name, method in methods.items()
        }
    return results


def draw_curves(results: Results, file_format: str) -> bytes:
    with drawing((5.5 * len(results), 4.8), file_format) as (figure, content):
        panels = figure.subplots(1, len(results), squeeze=False)[0]
        for axes, (split, scores) in zip(panels, results.items(), strict=True):
            for name, each in scores.items():
                label = f" {name[-_LABEL_LETTERS:]} (mAP {each.mean_average_precision:.2f})"
                axes.plot(RECALLS, each.precisions, label=label)
            axes.set(title=SPLITS[split], xlabel="Recall", ylabel="Precision", ylim=(0, 1.02))
            axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.14))
    return content.getvalue()
