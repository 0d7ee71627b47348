"""Saving PyTorch networks as checkpoints, and rebuilding them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from edgestereo.errors import ModelError
from edgestereo.formats.checksum import checksum_of
from edgestereo.formats.files import MAX_MODEL_MB, read_file, write_atomically
from edgestereo.formats.records import Record
from edgestereo.network.checkpoint_file import (
    METADATA_KEY,
    CheckpointMetadata,
    StoredCheckpoint,
    TrainingStage,
    decode_checkpoint,
    misfit_error,
    not_finite_error,
)
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.model import StereoNetwork

Network = TypeVar("Network", bound=nn.Module)


class Checkpoint(NamedTuple):
    network: StereoNetwork
    training: tuple[TrainingStage, ...] = ()

    def to_stored(self) -> StoredCheckpoint:
        state = {name: each.cpu().numpy() for name, each in self.network.state_dict().items()}
        return StoredCheckpoint(self.network.spec, state, self.training)


class RetrievalCheckpoint(NamedTuple):
    network: DescriptorExtractor
    training: tuple[TrainingStage, ...] = ()


def encode_checkpoint(checkpoint: Checkpoint | RetrievalCheckpoint) -> bytes:
    network, training = checkpoint
    tensors = {name: each.cpu().contiguous() for name, each in network.state_dict().items()}
    as_bytes = (each.flatten().view(torch.uint8).numpy().tobytes() for each in tensors.values())
    checksum = checksum_of(as_bytes)
    metadata = CheckpointMetadata(architecture=network.spec, training=training, checksum=checksum)
    return safetensors.torch.save(tensors, {METADATA_KEY: metadata.model_dump_json()})


def save_checkpoint(path: Path, checkpoint: Checkpoint | RetrievalCheckpoint) -> None:
    write_atomically({path: encode_checkpoint(checkpoint)})


def build_checkpoint(stored: StoredCheckpoint, path: Path) -> Checkpoint | RetrievalCheckpoint:
    """Build the network on the CPU, in evaluation mode. `path` is for error messages."""
    spec, state, training = stored
    tensors = {name: torch.from_numpy(each) for name, each in state.items()}
    if isinstance(spec, DescriptorSpec):
        extractor = build_network(DescriptorExtractor, spec, tensors, path)
        return RetrievalCheckpoint(extractor, training)
    return Checkpoint(build_network(StereoNetwork, spec, tensors, path), training)


def load_any_checkpoint(path: Path) -> Checkpoint | RetrievalCheckpoint:
    stored = decode_checkpoint(read_file(path, MAX_MODEL_MB, ModelError), path)
    return build_checkpoint(stored, path)


def load_checkpoint(path: Path) -> Checkpoint:
    """Load a stereo checkpoint. Raise ModelError if it is damaged or of a retrieval model."""
    if not isinstance(checkpoint := load_any_checkpoint(path), Checkpoint):
        raise ModelError(f"{path} is a retrieval model. Give a depth model, such as zero.")
    return checkpoint


def build_network(
    kind: type[Network], spec: Record, tensors: Mapping[str, Tensor], path: Path
) -> Network:
    """Build a network and load its weights. Raise ModelError if one is missing or not finite."""
    if not all(each.isfinite().all() for each in tensors.values()):
        raise not_finite_error(path)
    # Initialising the weights must not advance the caller's random generator.
    with torch.random.fork_rng(devices=[]):
        network = kind(spec)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as cause:
        raise misfit_error(path) from cause
    return network.eval()
