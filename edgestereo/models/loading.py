"""Loading a model from its name or its path."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from edgestereo.errors import InputError, ModelError, needs_extra
from edgestereo.formats.files import MAX_MODEL_MB, read_file
from edgestereo.models.base import CHECKPOINT_SUFFIX, ENGINE_SUFFIXES, EngineModel, Model, OnnxModel
from edgestereo.models.bundled import BUNDLED_MODELS, bundled_path
from edgestereo.models.torch_models import BundledModel, CheckpointModel, RetrievalModel
from edgestereo.network.checkpoint_file import decode_checkpoint, has_raft_stereo_keys
from edgestereo.network.descriptor_spec import PRETRAINED, DescriptorSpec
from edgestereo.network.raft_options import RaftOptions
from edgestereo.network.spec import MAX_ITERATIONS

# The original's training script names each epoch's file .pth.gz, and does not compress it.
_CHECKPOINT_SUFFIXES = (CHECKPOINT_SUFFIX, ".pth", ".pt", ".ckpt", ".tar", ".bin", ".pth.gz")


def _is_checkpoint(name: str) -> bool:
    return name.lower().endswith(_CHECKPOINT_SUFFIXES)


def _split_weights(source: str, raft: RaftOptions) -> tuple[Path, RaftOptions]:
    """Take the name of a set of weights from `run.pth#ema`. A file that exists keeps its name."""
    file, _, weights = source.rpartition("#")
    if not _is_checkpoint(file) or os.path.exists(source):  # noqa: PTH110
        return Path(source), raft
    if raft.weights not in (None, weights):
        raise InputError(f"{source} names other weights than --weights {raft.weights}. Give one.")
    return Path(file), replace(raft, weights=weights)


def _refuse_raft_options(source: object, raft: RaftOptions) -> None:
    if raft != RaftOptions():
        raise InputError(
            f"{source} is not a RAFT-Stereo checkpoint. Leave out the options for one."
        )


def _load_checkpoint(
    path: Path, iterations: int | None, raft: RaftOptions, *, bundled: bool = False
) -> Model:
    content = read_file(path, MAX_MODEL_MB, ModelError)
    sha256 = hashlib.sha256(content).hexdigest()
    if path.suffix.lower() == CHECKPOINT_SUFFIX and not has_raft_stereo_keys(content):
        _refuse_raft_options(path, raft)
        stored = decode_checkpoint(content, path)
    else:
        with needs_extra("train", "Reading a RAFT-Stereo checkpoint"):
            from edgestereo.network.raft_import import import_raft_stereo
        stored = import_raft_stereo(path, raft).to_stored()
    if raft.weights is not None:
        # The cache and the benchmark tell models apart by this, and the sets share one file.
        sha256 = hashlib.sha256(f"{sha256}#{raft.weights}".encode(errors="replace")).hexdigest()
    if not isinstance(stored.spec, DescriptorSpec):
        # The bundled graph has the checkpoint's own iterations built in.
        has_graph = bundled and iterations in (None, stored.spec.iterations)
        kind = BundledModel if has_graph else CheckpointModel
        return kind(path, stored, sha256, iterations, raft.weights)
    with needs_extra("train", "Reading a retrieval checkpoint"):
        from edgestereo.network.checkpoint import RetrievalCheckpoint, build_checkpoint
    checkpoint = build_checkpoint(stored, path)
    assert isinstance(checkpoint, RetrievalCheckpoint), "its spec is a retrieval network's"
    return RetrievalModel(path, checkpoint, sha256)


def pretrained_model(name: str, spec: DescriptorSpec) -> RetrievalModel:
    """Make a retrieval model from ImageNet weights, which are downloaded on first use."""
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
    """Load a model for a `Session` or an export.

    Args:
        source: A bundled or pretrained model's name, or an ONNX file, engine or checkpoint.
            `run.pth#ema` picks one of a RAFT-Stereo checkpoint's sets of weights.
        iterations: GRU iterations. Only a checkpoint or a bundled model can change its own.
        raft: Settings for a RAFT-Stereo checkpoint, which override those that it stores.

    Raises:
        ModelError: The file is missing, damaged or not a model.
        InputError: An option does not apply to this model.
    """
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"The model is a {type(source).__name__}. Give a name or a path first.")
    if iterations is not None and iterations not in range(1, MAX_ITERATIONS + 1):
        raise InputError(f"{iterations} iterations were asked for. Give 1 to {MAX_ITERATIONS}.")
    path, raft = _split_weights(os.fspath(source), raft or RaftOptions())
    iterations, suffix = iterations and int(iterations), path.suffix.lower()
    if not _is_checkpoint(path.name):
        _refuse_raft_options(source, raft)
    model: Model
    if _is_checkpoint(path.name):
        model = _load_checkpoint(path, iterations, raft)
    elif source in BUNDLED_MODELS:
        model = _load_checkpoint(bundled_path(str(source)), iterations, raft, bundled=True)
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
    raise ModelError(
        f"{path} has {model.card.iterations} iterations built in. For {iterations}, "
        "give the checkpoint that it came from."
    )
