"""What every form of a model offers, and the forms that need no torch: ONNX files and engines."""

import hashlib
import math
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from edgestereo.errors import ModelError
from edgestereo.export.parity import RELATIVE_TOLERANCE, TOLERANCE_PX
from edgestereo.formats.arrays import Size
from edgestereo.formats.card import ModelCard, Task, read_onnx
from edgestereo.formats.engine_card import SizeRange, read_engine
from edgestereo.formats.records import parse_stored
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.memory import check_memory
from edgestereo.network.spec import ArchitectureSpec

if TYPE_CHECKING:
    from edgestereo.export.tracing import Runnable
    from edgestereo.network.checkpoint import Checkpoint

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
CHECKPOINT_SUFFIX = ".safetensors"
_EXAMPLES = {"depth": "zero", "retrieval": "resnet18-lr"}


class Model(ABC):
    """Each form gives what it can, and names the remedy for what it cannot."""

    card: ModelCard
    trained = True

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def name(self) -> str:
        return self.card.name

    def require_task(self, task: Task) -> None:
        if self.card.task != task:
            raise ModelError(
                f"{self.path} is a {self.card.task} model. Give one for {task}, such as "
                f"{_EXAMPLES[task]}."
            )

    @cached_property
    def spec(self) -> ArchitectureSpec:
        self.require_task("depth")
        return parse_stored(ArchitectureSpec, self.card.architecture, self.path)

    @cached_property
    def descriptor_spec(self) -> DescriptorSpec:
        self.require_task("retrieval")
        return parse_stored(DescriptorSpec, self.card.architecture, self.path)

    def check_memory(self, size: Size) -> None:
        if self.card.task == "depth":
            check_memory(self.spec, size, self.name)

    @property
    def sizes(self) -> SizeRange | None:
        """None for a model that takes any size."""
        return self.card.size and SizeRange.only(self.card.size)

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the graph would."""

    def tolerance(self, precision: str) -> float:
        """Random weights give random matches, which any rounding moves."""
        tolerances = TOLERANCE_PX if self.card.task == "depth" else RELATIVE_TOLERANCE
        return tolerances[precision] if self.trained else math.inf

    def graph(self) -> onnx.ModelProto:
        """Shared between callers: a rewrite works on a copy."""
        raise ModelError(
            f"{self.path} is a TensorRT engine, which only the tensorrt back end runs and which "
            "cannot be converted. Give the model that it was made from."
        )

    def _no_checkpoint(self) -> ModelError:
        return ModelError(
            f"PyTorch cannot read {self.path}. Give the checkpoint that it came from."
        )

    def checkpoint(self) -> "Checkpoint":
        self.require_task("depth")
        raise self._no_checkpoint()

    def encode_checkpoint(self) -> bytes:
        raise self._no_checkpoint()

    def module(self) -> "Runnable":
        raise self._no_checkpoint()


class OnnxModel(Model):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._graph, self.card = read_onnx(path)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._graph.SerializeToString()).hexdigest()

    def graph(self) -> onnx.ModelProto:
        return self._graph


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
