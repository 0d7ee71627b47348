"""Scoring methods on a recipe's clips: on the paper's split, and on clips never trained on."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from edgestereo.data.sample import StereoSample
from edgestereo.errors import InputError, ModelError
from edgestereo.formats.arrays import Array
from edgestereo.formats.figures import drawing
from edgestereo.formats.files import check_writable, write_atomically
from edgestereo.models.loading import load_model
from edgestereo.models.pretrained import bundled_stereo, initial_extractor
from edgestereo.models.torch_models import RetrievalModel
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import PRETRAINED, Method
from edgestereo.retrieval.baselines import crow, wavelet_distances, wavelet_statistics
from edgestereo.retrieval.dataset import ClipSet, resize_sample
from edgestereo.retrieval.descriptors import distances
from edgestereo.retrieval.recipe import RetrievalRecipe
from edgestereo.retrieval.scores import RECALLS, RetrievalScores, score_retrieval
from edgestereo.retrieval.task import estimate_disparity
from edgestereo.training.ranks import pick_device

log = logging.getLogger(__name__)

SPLITS = {"paper": "The paper's split", "unseen": "Clips never seen in training"}
Results = dict[str, dict[str, RetrievalScores]]
# In a larger batch, every layer allocates its feature maps from the system anew, which is slow.
_BATCH_PIXELS = 150_000
_LABEL_CHARS = 36


class _Method(NamedTuple):
    extract: Callable[[Sequence[StereoSample]], Array]
    distances: Callable[[Array, Array], Array]


def _tensors(network: DescriptorExtractor, samples: Sequence[StereoSample]) -> list[Tensor]:
    fitted = [resize_sample(each, network.spec.size) for each in samples]
    columns = zip(*((each.left, each.right, each.disparity_px) for each in fitted), strict=True)
    return [torch.from_numpy(np.stack(each)).to(network.mean.device) for each in columns]


def _network_descriptors(network: DescriptorExtractor, samples: Sequence[StereoSample]) -> Array:
    descriptors: Array = network(*_tensors(network, samples))[0].cpu().numpy()
    return descriptors


def _crow_descriptors(network: DescriptorExtractor, samples: Sequence[StereoSample]) -> Array:
    # The two views' feature maps are concatenated before they are weighted.
    maps = torch.cat(network.view_maps(*_tensors(network, samples)[:2]).chunk(2), 1)
    return np.array([crow(each) for each in maps.cpu().numpy()])


def _load_method(name: str, recipe: RetrievalRecipe, device: torch.device) -> _Method:
    """Load a baseline or a network. Only a trained one runs at its own size, not the recipe's."""
    if name == "wavelet":
        return _Method(
            lambda some: np.array(list(map(wavelet_statistics, some))), wavelet_distances
        )
    if name == "crow":
        network = initial_extractor(recipe.spec.model_copy(update={"method": "lr"}))
        return _Method(partial(_crow_descriptors, network.to(device)), partial(distances, parts=1))
    if name in PRETRAINED:
        network = initial_extractor(PRETRAINED[name].model_copy(update={"size": recipe.size}))
    elif isinstance(model := load_model(name), RetrievalModel):
        network = model.source.network
    else:
        raise ModelError(f"{name} is not a retrieval checkpoint. Make one: `retrieve train`.")
    extract = partial(_network_descriptors, network.folded().to(device))
    return _Method(extract, partial(distances, parts=network.spec.parts))


@torch.no_grad()
def evaluate(
    recipe: RetrievalRecipe,
    data: Path,
    models: Sequence[str],
    device: str,
    curves: Path | None,
    track: Callable[[range], Iterable[int]] = iter,
) -> Results:
    """Score `models`, or the baselines and untrained networks, by split and then by model.

    Precision-recall curves are written to `curves`, if it is given.
    """
    if curves:
        if curves.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{curves} has an unknown suffix. Use .png, .svg or .pdf.")
        check_writable(curves)
    models = models or ("wavelet", "crow", *(f"{recipe.backbone}-{m}" for m in get_args(Method)))
    methods = {name: _load_method(name, recipe, pick_device(device)) for name in models}
    stereo, results = bundled_stereo(), Results()
    batch = max(1, _BATCH_PIXELS // (recipe.width * recipe.height))
    for split in SPLITS:
        clips = ClipSet(recipe, data, partial(estimate_disparity, stereo), unseen=split == "unseen")
        if len(clips.clips) < 2:
            log.warning("No clips follow the recipe's %d, so none can be unseen.", recipe.clips)
            continue
        classes: list[int] = []
        descriptors: dict[str, list[Array]] = {name: [] for name in methods}
        for start in track(range(0, len(clips.test), batch)):
            samples = []
            for item in clips.test[start : start + batch]:
                try:
                    samples.append(clips.read(item))
                    classes.append(item.clip)
                except InputError as error:
                    log.warning("Skipping a sample. %s", error)
            for name, method in methods.items() if samples else ():
                descriptors[name].extend(method.extract(samples))
        results[split] = {
            name: score_retrieval(np.array(descriptors[name]), np.array(classes), method.distances)
            for name, method in methods.items()
        }
    if curves:
        write_atomically({curves: _draw_curves(results, curves.suffix[1:].lower())})
    return results


def _draw_curves(results: Results, file_format: str) -> bytes:
    with drawing((5.5 * len(results), 4.8), file_format) as (figure, content):
        panels = figure.subplots(1, len(results), squeeze=False)[0]
        for axes, (split, scores) in zip(panels, results.items(), strict=True):
            for name, each in scores.items():
                label = f" {name[-_LABEL_CHARS:]} (mAP {each.mean_average_precision:.2f})"
                axes.plot(RECALLS, each.precisions, label=label)
            axes.set(title=SPLITS[split], xlabel="Recall", ylabel="Precision", ylim=(0, 1.02))
            axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.14))
    return content.getvalue()
