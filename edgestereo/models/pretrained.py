"""Retrieval networks that start from ImageNet, and are useful before any training."""

import logging
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from edgestereo.errors import ModelError
from edgestereo.models.bundled import bundled_path
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import Backbone, DescriptorSpec
from edgestereo.network.model import StereoNetwork

log = logging.getLogger(__name__)

_FILE_NAME = "model.safetensors"
_STEREO_MODEL = "zero-rt"


def imagenet_weights(backbone: Backbone) -> Path:
    """Fetched once, into the Hugging Face cache."""
    repository = f"timm/{backbone}.a1_in1k"
    if isinstance(cached := try_to_load_from_cache(repository, _FILE_NAME), str):
        return Path(cached)
    log.info("Fetching the ImageNet weights %s", repository)
    try:
        return Path(hf_hub_download(repository, _FILE_NAME))
    # The errors of its HTTP client share no base with its own.
    except Exception as cause:
        raise ModelError(
            f"Cannot fetch {repository} from the Hugging Face Hub ({type(cause).__name__}). Export "
            "the model on a machine with a network, and give that ONNX file as --model."
        ) from cause


def bundled_stereo() -> StereoNetwork:
    """The network that gives retrieval its disparities."""
    network = load_checkpoint(bundled_path(_STEREO_MODEL, ".safetensors")).network
    return network.requires_grad_(False)


def initial_extractor(
    spec: DescriptorSpec,
    *,
    imagenet: bool = True,
    seed: int = 0,
    stereo: StereoNetwork | None = None,
) -> DescriptorExtractor:
    """`3d-d` gets its own copy of `stereo` or of a bundled model, which no release changes."""
    stereo = (stereo or bundled_stereo()) if spec.method == "3d-d" else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = DescriptorExtractor(spec.model_copy(update={"stereo": stereo and stereo.spec}))
    if stereo and network.stereo:
        network.stereo.load_state_dict(stereo.state_dict())
    if imagenet:
        path = imagenet_weights(spec.backbone)
        try:
            state = safetensors.torch.load_file(path)
        except SafetensorError as cause:
            raise ModelError(f"{path} is damaged. Delete it, and it is fetched again.") from cause
        for branch in filter(None, (network.views, network.depth)):
            branch.load_2d(state)
    return network.eval()
