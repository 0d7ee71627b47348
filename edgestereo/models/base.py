"""What every form of a model offers, and the form that offers least: an engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from edgestereo.errors import BackendError, ModelError
from edgestereo.export.parity import RELATIVE_TOLERANCE, TOLERANCE_PX
from edgestereo.formats.arrays import Array, Size
from edgestereo.formats.records import parse_stored
from edgestereo.models.card import ModelCard, Task
from edgestereo.models.engine_card import SizeRange, read_engine
from edgestereo.models.signature import MAP, STEREO_INPUTS, Signature, TensorSpec
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.memory import check_memory
from edgestereo.network.spec import ArchitectureSpec

if TYPE_CHECKING:
    import onnx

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

    @cached_property
    def signature(self) -> Signature:
        if self.card.task == "depth":
            return Signature(STEREO_INPUTS, dict.fromkeys(self.spec.output_names, MAP))
        length = self.descriptor_spec.parts * self.descriptor_spec.part_length
        return Signature(STEREO_INPUTS, {"descriptor": TensorSpec("float32", (1, length))})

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

    def graph(self) -> "onnx.ModelProto":
        """Shared between callers: a rewrite works on a copy."""
        raise ModelError(
            f"{self.path} is a TensorRT engine, which only the tensorrt back end runs and which "
            "cannot be converted. Give the model that it was made from."
        )

    def weights(self) -> Mapping[str, Array]:
        """A depth network's float32 state dict, by its torch names, with batch norms folded.

        The arrays are shared between callers, and read-only. A form that cannot give them raises
        a BackendError, since another back end may still run it.
        """
        return self._weights

    @cached_property
    def _weights(self) -> Mapping[str, Array]:
        if self.card.task != "depth":
            raise BackendError(
                f"{self.path} is a {self.card.task} model, which runs only as a graph or in "
                "PyTorch. Choose another back end."
            )
        weights = self._read_weights()
        for each in weights.values():
            each.flags.writeable = False
        return MappingProxyType(weights)

    def _read_weights(self) -> Mapping[str, Array]:
        raise BackendError(
            f"{self.path} is a TensorRT engine, whose weights cannot be read. Give the model that "
            "it was made from, or choose the tensorrt back end."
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
