"""A model in any of its forms: bundled name, checkpoint, ONNX file or engine."""

import hashlib
import logging
import math
import os
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from edgestereo.errors import InputError, ModelError, needs_extra
from edgestereo.export.graphs import plain_runner
from edgestereo.export.parity import TOLERANCE_PX, measure_gap
from edgestereo.export.samples import PARITY_SIZE, parity_samples
from edgestereo.formats.cache import CacheEntry
from edgestereo.formats.card import MAX_MODEL_MB, ModelCard, read_onnx
from edgestereo.formats.engine_card import SizeRange, read_engine
from edgestereo.formats.files import read_file
from edgestereo.formats.records import parse_stored
from edgestereo.network.raft_options import RaftOptions
from edgestereo.network.spec import MAX_ITERATIONS, ArchitectureSpec
from edgestereo.weights import BUNDLED_MODELS, bundled_path

if TYPE_CHECKING:
    from edgestereo.export.tracing import Unrolled
    from edgestereo.network.checkpoint import Checkpoint

log = logging.getLogger(__name__)

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
CHECKPOINT_SUFFIX = ".safetensors"
_RAFT_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")


class Model(ABC):
    """Each form gives what it can, and names the remedy for what it cannot."""

    card: ModelCard
    trained = True

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def name(self) -> str:
        return self.card.name

    @cached_property
    def spec(self) -> ArchitectureSpec:
        return parse_stored(ArchitectureSpec, self.card.architecture, self.path)

    @property
    def sizes(self) -> SizeRange | None:
        """None for a model that takes any size."""
        return self.card.size and SizeRange.only(self.card.size)

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the graph would."""

    def tolerance_px(self, precision: str) -> float:
        """Random weights give random matches, which any rounding moves."""
        return TOLERANCE_PX[precision] if self.trained else math.inf

    def graph(self) -> onnx.ModelProto:
        """Shared between callers: a rewrite works on a copy."""
        raise ModelError(
            f"{self.path} is a TensorRT engine, which only the tensorrt back end runs and which "
            "cannot be converted. Give the model that it was made from."
        )

    def checkpoint(self) -> "Checkpoint":
        raise ModelError(f"PyTorch cannot read {self.path}. Give the checkpoint that it came from.")

    def module(self) -> "Unrolled":
        network = self.checkpoint().network
        from edgestereo.export.tracing import Unrolled

        return Unrolled(network, self.card.iterations)


class OnnxModel(Model):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._graph, self.card = read_onnx(path)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._graph.SerializeToString()).hexdigest()

    def graph(self) -> onnx.ModelProto:
        return self._graph


class BundledModel(OnnxModel):
    def __init__(self, name: str) -> None:
        super().__init__(bundled_path(name, ".onnx"))

    def checkpoint(self) -> "Checkpoint":
        return CheckpointModel.load(self.path.with_suffix(CHECKPOINT_SUFFIX)).checkpoint()


class EngineModel(Model):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.plan, self.engine_card = read_engine(path)
        self.card = self.engine_card.model

    @property
    def sizes(self) -> SizeRange:
        return self.engine_card.sizes

    @property
    def digest(self) -> str:
        return self.engine_card.plan_sha256


class CheckpointModel(Model):
    _simplified = True

    def __init__(
        self, path: Path, checkpoint: "Checkpoint", sha256: str, iterations: int | None = None
    ) -> None:
        super().__init__(path)
        self._checkpoint, spec = checkpoint, checkpoint.network.spec
        self.card = ModelCard(
            name=path.stem.encode(errors="replace").decode(),
            architecture=spec.model_dump(mode="json"),
            parameters=checkpoint.network.parameter_count,
            iterations=iterations or spec.iterations,
            max_disparity_px=spec.max_disparity_px,
            source_sha256=sha256,
        )

    @classmethod
    def load(
        cls, path: Path, iterations: int | None = None, raft: RaftOptions | None = None
    ) -> "CheckpointModel":
        sha256 = hashlib.sha256(read_file(path, MAX_MODEL_MB, ModelError)).hexdigest()
        with needs_extra("train", "Reading a checkpoint, or changing the iterations,"):
            from edgestereo.network.checkpoint import load_checkpoint
            from edgestereo.network.raft_import import import_raft_stereo
        own = path.suffix.lower() == CHECKPOINT_SUFFIX
        checkpoint = load_checkpoint(path) if own else import_raft_stereo(path, raft)
        return cls(path, checkpoint, sha256, iterations)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.card.model_dump_json(exclude={"name"}).encode()).hexdigest()

    def checkpoint(self) -> "Checkpoint":
        return self._checkpoint

    def graph(self) -> onnx.ModelProto:
        return self._graph

    @cached_property
    def traced(self) -> onnx.ModelProto:
        """Made afresh, and not yet compared with PyTorch."""
        from edgestereo.export.tracing import trace_graph

        if self._simplified:
            log.info("Tracing %s with %d iterations", self.name, self.card.iterations)
        return trace_graph(self.module(), simplified=self._simplified)

    @cached_property
    def _graph(self) -> onnx.ModelProto:
        def make() -> bytes:
            samples = parity_samples(PARITY_SIZE, 1)
            gap = measure_gap(plain_runner(self.traced), self.module().run, samples)
            gap.check(self.tolerance_px("fp32"), f"The ONNX graph of {self.name}")
            return bytes(self.traced.SerializeToString())

        return onnx.load_model_from_string(CacheEntry("graphs", self.digest).get(make))


class UntrainedModel(CheckpointModel):
    """Random weights, for timing: the time of a network does not depend on them.

    A `hasty` one leaves the simplifying of its graph to the back end.
    """

    trained = False

    def __init__(
        self, name: str, spec: ArchitectureSpec, iterations: int | None = None, hasty: bool = False
    ) -> None:
        with needs_extra("train", f"Timing {name}"):
            import torch

            from edgestereo.network.checkpoint import Checkpoint
            from edgestereo.network.model import StereoNetwork
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            checkpoint = Checkpoint(StereoNetwork(spec).eval())
        super().__init__(Path(name), checkpoint, "hasty" if hasty else "untrained", iterations)
        self._simplified = not hasty

    def graph(self) -> onnx.ModelProto:
        return super().graph() if self._simplified else self.traced


def open_model(
    source: str | os.PathLike[str], iterations: int | None = None, raft: RaftOptions | None = None
) -> Model:
    if iterations is not None and iterations not in range(1, MAX_ITERATIONS + 1):
        raise InputError(f"{iterations} iterations were asked for. Give 1 to {MAX_ITERATIONS}.")
    iterations, path = iterations and int(iterations), Path(source)
    suffix = path.suffix.lower()
    if raft not in (None, RaftOptions()) and suffix not in _RAFT_SUFFIXES:
        raise InputError(f"{source} is not a RAFT-Stereo .pth file. Leave out the options for one.")
    if suffix in (CHECKPOINT_SUFFIX, *_RAFT_SUFFIXES):
        return CheckpointModel.load(path, iterations, raft)
    model: Model
    if source in BUNDLED_MODELS:
        model = BundledModel(str(source))
    elif suffix == ".onnx":
        model = OnnxModel(path)
    elif suffix in ENGINE_SUFFIXES:
        model = EngineModel(path)
    else:
        raise ModelError(
            f"{source} is not a model. Give {' or '.join(BUNDLED_MODELS)}, or a file that ends in "
            ".onnx, .engine, .safetensors or .pth."
        )
    if iterations in (None, model.card.iterations):
        return model
    if isinstance(model, BundledModel):
        return CheckpointModel.load(model.path.with_suffix(CHECKPOINT_SUFFIX), iterations)
    raise ModelError(
        f"{path} has {model.card.iterations} iterations built in. For {iterations}, "
        "give the checkpoint that it came from."
    )
