"""From a name or a path to a model."""

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from edgestereo.errors import InputError, ModelError, needs_extra
from edgestereo.export.models import (
    CHECKPOINT_SUFFIX,
    ENGINE_SUFFIXES,
    EngineModel,
    Model,
    OnnxModel,
)
from edgestereo.export.torch_models import CheckpointModel, DescriberModel
from edgestereo.formats.card import MAX_MODEL_MB
from edgestereo.formats.files import read_file
from edgestereo.network.descriptor_spec import PRETRAINED, DescriptorSpec
from edgestereo.network.raft_options import RaftOptions
from edgestereo.network.spec import MAX_ITERATIONS
from edgestereo.weights import BUNDLED_MODELS, bundled_path

if TYPE_CHECKING:
    from edgestereo.export.tracing import Runnable
    from edgestereo.network.checkpoint import Checkpoint

_RAFT_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")


class BundledModel(OnnxModel):
    """It runs from its ONNX file, and has its checkpoint beside that."""

    def __init__(self, name: str) -> None:
        super().__init__(bundled_path(name, ".onnx"))

    @cached_property
    def _source(self) -> Model:
        return _load(self.path.with_suffix(CHECKPOINT_SUFFIX))

    def checkpoint(self) -> "Checkpoint":
        return self._source.checkpoint()

    def encode_checkpoint(self) -> bytes:
        return self._source.encode_checkpoint()

    def module(self) -> "Runnable":
        return self._source.module()


def _load(path: Path, iterations: int | None = None, raft: RaftOptions | None = None) -> Model:
    sha256 = hashlib.sha256(read_file(path, MAX_MODEL_MB, ModelError)).hexdigest()
    with needs_extra("train", "Reading a checkpoint, or changing the iterations,"):
        from edgestereo.network.checkpoint import Checkpoint, load_any_checkpoint
        from edgestereo.network.raft_import import import_raft_stereo
    own = path.suffix.lower() == CHECKPOINT_SUFFIX
    checkpoint = load_any_checkpoint(path) if own else import_raft_stereo(path, raft)
    if isinstance(checkpoint, Checkpoint):
        return CheckpointModel(path, checkpoint, sha256, iterations)
    return DescriberModel(path, checkpoint, sha256)


def pretrained_model(name: str, spec: DescriptorSpec) -> DescriberModel:
    with needs_extra("train", f"Making {name} from its ImageNet weights"):
        from edgestereo.network.checkpoint import DescriberCheckpoint
        from edgestereo.network.pretrained import start_describer
    network, digest = start_describer(spec), hashlib.sha256()
    for key, values in sorted(network.state_dict().items()):
        digest.update(key.encode() + values.numpy().tobytes())
    return DescriberModel(Path(name), DescriberCheckpoint(network), digest.hexdigest())


def open_model(
    source: str | os.PathLike[str], iterations: int | None = None, raft: RaftOptions | None = None
) -> Model:
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"The model is a {type(source).__name__}. Give a name or a path first.")
    if iterations is not None and iterations not in range(1, MAX_ITERATIONS + 1):
        raise InputError(f"{iterations} iterations were asked for. Give 1 to {MAX_ITERATIONS}.")
    iterations, path = iterations and int(iterations), Path(source)
    suffix = path.suffix.lower()
    if raft not in (None, RaftOptions()) and suffix not in _RAFT_SUFFIXES:
        raise InputError(f"{source} is not a RAFT-Stereo .pth file. Leave out the options for one.")
    model: Model
    if suffix in (CHECKPOINT_SUFFIX, *_RAFT_SUFFIXES):
        model = _load(path, iterations, raft)
    elif source in BUNDLED_MODELS:
        model = BundledModel(str(source))
    elif source in PRETRAINED:
        model = pretrained_model(str(source), PRETRAINED[str(source)])
    elif suffix == ".onnx":
        model = OnnxModel(path)
    elif suffix in ENGINE_SUFFIXES:
        model = EngineModel(path)
    else:
        raise ModelError(
            f"{source} is not a model. Give {' or '.join(BUNDLED_MODELS)}; for retrieval, one of "
            f"{', '.join(PRETRAINED)}; or a file that ends in .onnx, .engine, .safetensors or .pth."
        )
    if iterations in (None, model.card.iterations):
        return model
    if model.card.iterations is None:
        raise InputError(f"{source} is a retrieval model, which has no iterations. Leave them out.")
    if isinstance(model, BundledModel):
        return _load(model.path.with_suffix(CHECKPOINT_SUFFIX), iterations)
    raise ModelError(
        f"{path} has {model.card.iterations} iterations built in. For {iterations}, "
        "give the checkpoint that it came from."
    )
