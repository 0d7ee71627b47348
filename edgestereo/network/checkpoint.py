"""Checkpoints as PyTorch networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from edgestereo.errors import ModelError
from edgestereo.formats.checksum import Checksum, checksum_of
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
    metadata = CheckpointMetadata(
        architecture=network.spec, training=training, checksum=_checksum(tensors)
    )
    return safetensors.torch.save(tensors, {METADATA_KEY: metadata.model_dump_json()})


def save_checkpoint(path: Path, checkpoint: Checkpoint | RetrievalCheckpoint) -> None:
    write_atomically({path: encode_checkpoint(checkpoint)})


def _checksum(tensors: Mapping[str, Tensor]) -> Checksum:
    as_bytes = (each.flatten().view(torch.uint8).numpy().tobytes() for each in tensors.values())
    return checksum_of(as_bytes)


def build_checkpoint(stored: StoredCheckpoint, path: Path) -> Checkpoint | RetrievalCheckpoint:
    """The network comes back on the CPU, in evaluation mode. `path` is for the messages."""
    spec, state, training = stored
    tensors = {name: torch.from_numpy(each) for name, each in state.items()}
    if isinstance(spec, DescriptorSpec):
        return RetrievalCheckpoint(
            build_network(DescriptorExtractor, spec, tensors, path), training
        )
    return Checkpoint(build_network(StereoNetwork, spec, tensors, path), training)


def load_any_checkpoint(path: Path) -> Checkpoint | RetrievalCheckpoint:
    stored = decode_checkpoint(read_file(path, MAX_MODEL_MB, ModelError), path)
    return build_checkpoint(stored, path)


def load_checkpoint(path: Path) -> Checkpoint:
    if not isinstance(checkpoint := load_any_checkpoint(path), Checkpoint):
        raise ModelError(f"{path} is a retrieval model. Give a depth model, such as zero.")
    return checkpoint


def build_network(
    kind: type[Network], spec: Record, tensors: Mapping[str, Tensor], path: Path
) -> Network:
    """Every weight must be there, and finite. `path` is for the messages."""
    if not all(each.isfinite().all() for each in tensors.values()):
        raise not_finite_error(path)
    # Loading a model must not move the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        network = kind(spec)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as cause:
        raise misfit_error(path) from cause
    return network.eval()
