"""Reading checkpoints with no torch: safetensors, with the architecture in the metadata."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors
from pydantic import JsonValue

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Array
from edgestereo.formats.checksum import Checksum, checksum_of
from edgestereo.formats.records import Record, parse_stored
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.spec import ArchitectureSpec

METADATA_KEY = "edgestereo"
_LENGTH_BYTES = 8  # before the JSON header
_NUMPY_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I64": "<i8"}


class TrainingStage(Record):
    """One run of the trainer. The recipe is plain data, so that recipes may change freely."""

    recipe: dict[str, JsonValue]
    steps: int
    seconds: float
    device: str
    validation_epe_px: float | None = None
    commit: str | None = None  # of the code, where it ran from a checkout


class CheckpointMetadata(Record):
    format_version: Literal[1] = 1
    architecture: ArchitectureSpec | DescriptorSpec
    training: tuple[TrainingStage, ...]
    checksum: Checksum


class StoredCheckpoint(NamedTuple):
    spec: ArchitectureSpec | DescriptorSpec
    state: Mapping[str, Array]
    training: tuple[TrainingStage, ...] = ()


def safetensors_header(content: bytes) -> dict[str, Any]:
    """Return the JSON header, or an empty dict if this is not the start of a safetensors file."""
    # The library gives the metadata only of a file that it opens itself.
    header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    if content.startswith(b"{", _LENGTH_BYTES):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(content[_LENGTH_BYTES:header_end]))
    return {}


def has_raft_stereo_keys(content: bytes) -> bool:
    """Whether a safetensors file has the original RAFT-Stereo's names, and not the project's."""
    return any("update_block." in key for key in safetensors_header(content))


def decode_checkpoint(content: bytes, path: Path) -> StoredCheckpoint:
    """Parse a checkpoint, and check that its weights are undamaged and finite, not their shapes."""
    try:
        tensors = dict(safetensors.deserialize(content))
    except safetensors.SafetensorError as cause:
        raise ModelError(
            f"{path} is not a whole safetensors checkpoint ({cause}). Copy it again."
        ) from cause
    if (text := (safetensors_header(content).get("__metadata__") or {}).get(METADATA_KEY)) is None:
        raise ModelError(
            f"{path} holds no architecture. Use a checkpoint of `edgestereo train` or RAFT-Stereo."
        )
    metadata = parse_stored(CheckpointMetadata, text, path)
    metadata.checksum.check(checksum_of(each["data"] for each in tensors.values()), path)
    state = {name: _to_array(tensors[name], path) for name in sorted(tensors)}
    check_finite(state.values(), path)
    return StoredCheckpoint(metadata.architecture, state, metadata.training)


def _to_array(tensor: Mapping[str, Any], path: Path) -> Array:
    if (kind := tensor["dtype"]) not in _NUMPY_TYPES:
        raise ModelError(f"{path} holds weights of the type {kind}. Save them as float32.")
    return np.frombuffer(tensor["data"], _NUMPY_TYPES[kind]).reshape(tensor["shape"])


def check_finite(weights: Iterable[Array], path: Path) -> None:
    if not all(np.isfinite(each).all() for each in weights):
        raise not_finite_error(path)


def not_finite_error(path: Path) -> ModelError:
    return ModelError(f"{path} holds weights that are not finite. Use another checkpoint.")


def misfit_error(path: Path) -> ModelError:
    return ModelError(f"The weights in {path} do not fit its architecture. Use another checkpoint.")
