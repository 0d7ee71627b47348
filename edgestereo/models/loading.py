"""From a name or a path to a model."""

import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from edgestereo.errors import InputError, ModelError, needs_extra
from edgestereo.formats.arrays import Array
from edgestereo.formats.files import MAX_MODEL_MB, read_file
from edgestereo.models.base import (
    CHECKPOINT_SUFFIX,
    ENGINE_SUFFIXES,
    EngineModel,
    Model,
)
from edgestereo.models.bundled import BUNDLED_MODELS, bundled_path
from edgestereo.models.torch_models import CheckpointModel, RetrievalModel
from edgestereo.network.checkpoint_file import decode_checkpoint
from edgestereo.network.descriptor_spec import PRETRAINED, DescriptorSpec
from edgestereo.network.raft_options import RaftOptions
from edgestereo.network.spec import MAX_ITERATIONS

if TYPE_CHECKING:
    import onnx

    from edgestereo.export.tracing import Runnable
    from edgestereo.network.checkpoint import Checkpoint

_RAFT_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")


class BundledModel(Model):
    """A checkpoint with its graph ready beside it. The graph is read only when it is asked for."""

    def __init__(self, name: str) -> None:
        super().__init__(bundled_path(name, ".onnx"))
        self._source = _load(bundled_path(name, CHECKPOINT_SUFFIX))
        self.card = self._source.card

    @cached_property
    def _exported(self) -> Model:
        return _load_onnx(self.path)

    @property
    def digest(self) -> str:
        return self._exported.digest

    def graph(self) -> "onnx.ModelProto":
        return self._exported.graph()

    def _read_weights(self) -> Mapping[str, Array]:
        return self._source.weights()

    def checkpoint(self) -> "Checkpoint":
        return self._source.checkpoint()

    def encode_checkpoint(self) -> bytes:
        return self._source.encode_checkpoint()

    def module(self) -> "Runnable":
        return self._source.module()


def _load_onnx(path: Path) -> Model:
    from edgestereo.models.onnx_model import OnnxModel

    return OnnxModel(path)


def _load(path: Path, iterations: int | None = None, raft: RaftOptions | None = None) -> Model:
    content = read_file(path, MAX_MODEL_MB, ModelError)
    sha256 = hashlib.sha256(content).hexdigest()
    if path.suffix.lower() == CHECKPOINT_SUFFIX:
        stored = decode_checkpoint(content, path)
    else:
        with needs_extra("train", "Reading a RAFT-Stereo checkpoint"):
            from edgestereo.network.raft_import import import_raft_stereo
        stored = import_raft_stereo(path, raft).to_stored()
    if not isinstance(stored.spec, DescriptorSpec):
        return CheckpointModel(path, stored, sha256, iterations)
    with needs_extra("train", "Reading a retrieval checkpoint"):
        from edgestereo.network.checkpoint import RetrievalCheckpoint, build_checkpoint
    checkpoint = build_checkpoint(stored, path)
    assert isinstance(checkpoint, RetrievalCheckpoint), "its spec is a retrieval network's"
    return RetrievalModel(path, checkpoint, sha256)


def pretrained_model(name: str, spec: DescriptorSpec) -> RetrievalModel:
    with needs_extra("train", f"Making {name} from its ImageNet weights"):
        from edgestereo.models.pretrained import initial_extractor
        from edgestereo.network.checkpoint import RetrievalCheckpoint
    network, digest = initial_extractor(spec), hashlib.sha256()
    for key, values in sorted(network.state_dict().items()):
        digest.update(key.encode() + values.numpy().tobytes())
    return RetrievalModel(Path(name), RetrievalCheckpoint(network), digest.hexdigest())


def load_model(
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
        model = _load_onnx(path)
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
