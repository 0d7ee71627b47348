"""Retrieval networks that start from ImageNet, and are useful before any training."""

import logging
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from edgestereo.errors import ModelError, needs_extra
from edgestereo.models.bundled import bundled_path
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import Backbone, DescriptorSpec
from edgestereo.network.model import StereoNetwork
from edgestereo.network.seeding import seeded
from edgestereo.telemetry import import_without_telemetry

log = logging.getLogger(__name__)

_FILE_NAME = "model.safetensors"


def imagenet_weights(backbone: Backbone) -> Path:
    """Return the weights' path in the Hugging Face cache, downloading them if they are missing."""
    with needs_extra("train", "Fetching ImageNet weights"):
        hub = import_without_telemetry("huggingface_hub")
    repository = f"timm/{backbone}.a1_in1k"
    if isinstance(cached := hub.try_to_load_from_cache(repository, _FILE_NAME), str):
        return Path(cached)
    log.info("Fetching the ImageNet weights %s", repository)
    try:
        return Path(hub.hf_hub_download(repository, _FILE_NAME))
    # The library's errors and its HTTP client's share no base class.
    except Exception as cause:
        raise ModelError(
            f"Cannot fetch {repository} from the Hugging Face Hub ({type(cause).__name__}). Export "
            "the model on a machine with a network, and give that ONNX file as --model."
        ) from cause


def bundled_stereo() -> StereoNetwork:
    """Return the frozen network that estimates disparity for the `3d-d` method."""
    return load_checkpoint(bundled_path("zero-rt")).network.requires_grad_(False)


def initial_extractor(
    spec: DescriptorSpec,
    *,
    imagenet: bool = True,
    seed: int = 0,
    stereo: StereoNetwork | None = None,
) -> DescriptorExtractor:
    """Build an extractor. `3d-d` copies `stereo` or a bundled model, so upgrades leave it alone."""
    stereo = (stereo or bundled_stereo()) if spec.method == "3d-d" else None
    with seeded(seed):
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
