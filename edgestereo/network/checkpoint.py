"""Checkpoints: safetensors, with the architecture and the training record in the metadata."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import safetensors.torch
import torch
from pydantic import JsonValue
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from edgestereo.errors import ModelError
from edgestereo.formats.checksum import Checksum, checksum_of
from edgestereo.formats.files import write_whole
from edgestereo.formats.records import Record, parse_stored
from edgestereo.network.describer import Describer
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.model import StereoNetwork
from edgestereo.network.spec import ArchitectureSpec

_METADATA_KEY = "edgestereo"
Network = TypeVar("Network", bound=nn.Module)


class TrainingStage(Record):
    """One run of the trainer. The recipe is plain data, so that recipes may change freely."""

    recipe: dict[str, JsonValue]
    steps: int
    seconds: float
    device: str
    validation_epe_px: float | None = None
    commit: str | None = None  # of the code, where it ran from a checkout


class _Metadata(Record):
    format_version: Literal[1] = 1
    architecture: ArchitectureSpec | DescriptorSpec
    training: tuple[TrainingStage, ...]
    checksum: Checksum


class Checkpoint(NamedTuple):
    network: StereoNetwork
    training: tuple[TrainingStage, ...] = ()


class DescriberCheckpoint(NamedTuple):
    network: Describer
    training: tuple[TrainingStage, ...] = ()


def encode_checkpoint(checkpoint: Checkpoint | DescriberCheckpoint) -> bytes:
    network, training = checkpoint
    tensors = {name: each.cpu().contiguous() for name, each in network.state_dict().items()}
    metadata = _Metadata(architecture=network.spec, training=training, checksum=_checksum(tensors))
    return safetensors.torch.save(tensors, {_METADATA_KEY: metadata.model_dump_json()})


def save_checkpoint(path: Path, checkpoint: Checkpoint | DescriberCheckpoint) -> None:
    write_whole({path: encode_checkpoint(checkpoint)})


def _checksum(tensors: Mapping[str, Tensor]) -> Checksum:
    as_bytes = (each.flatten().view(torch.uint8).numpy().tobytes() for each in tensors.values())
    return checksum_of(as_bytes)


def load_any_checkpoint(path: Path) -> Checkpoint | DescriberCheckpoint:
    """The network comes back on the CPU, in evaluation mode."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
    except (OSError, SafetensorError) as cause:
        raise ModelError(
            f"{path} is not a whole safetensors checkpoint ({cause}). Copy it again."
        ) from cause
    if text is None:
        raise ModelError(f"{path} holds no architecture. Use a checkpoint from `edgestereo train`.")
    metadata = parse_stored(_Metadata, text, path)
    metadata.checksum.check(_checksum(tensors), path)
    if isinstance(spec := metadata.architecture, DescriptorSpec):
        return DescriberCheckpoint(build_network(Describer, spec, tensors, path), metadata.training)
    return Checkpoint(build_network(StereoNetwork, spec, tensors, path), metadata.training)


def load_checkpoint(path: Path) -> Checkpoint:
    if not isinstance(checkpoint := load_any_checkpoint(path), Checkpoint):
        raise ModelError(f"{path} is a retrieval model. Give a depth model, such as zero.")
    return checkpoint


def build_network(
    kind: type[Network], spec: Record, tensors: Mapping[str, Tensor], path: Path
) -> Network:
    """Every weight must be there, and finite. `path` is for the messages."""
    if not all(each.isfinite().all() for each in tensors.values()):
        raise ModelError(f"{path} holds weights that are not finite. Use another checkpoint.")
    # Loading a model must not move the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        network = kind(spec)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as cause:
        raise ModelError(
            f"The weights in {path} do not fit its architecture. Use another checkpoint."
        ) from cause
    return network.eval()
