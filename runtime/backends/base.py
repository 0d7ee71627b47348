"""What every back end does: named arrays in, named arrays out, for one model at one size."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from edgestereo.errors import BackendError, EdgeStereoError, ModelError
from edgestereo.export.engine import BuildProgress
from edgestereo.formats.arrays import Array, Size
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.card import GraphPrecision
from edgestereo.runtime.device_arrays import DeviceArray

Precision = Literal["fp32", "fp16", "bf16", "int8"]


class LayerTime(NamedTuple):
    name: str
    operator: str
    milliseconds: float


@dataclass(frozen=True)
class SessionOptions:
    model: Model
    size: Size
    precision: Precision
    compiled: bool = False
    progress: BuildProgress | None = None
    profiled: bool = False

    @property
    def graph_precision(self) -> GraphPrecision:
        """bf16 is a back end's own doing, on an FP32 graph."""
        return "fp32" if self.precision == "bf16" else self.precision


class Backend(ABC):
    """The arrays that a run returns are the back end's, and its next run overwrites them."""

    name: ClassVar[str]
    precisions: ClassVar[tuple[Precision, ...]]  # the first is the default
    on_gpu: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def check(cls) -> str:
        """The library's version; or a BackendError with the reason and the remedy."""

    @classmethod
    def require(cls) -> None:
        try:
            cls.check()
        except BackendError as cause:
            raise BackendError(f"{cls.name} cannot run here. {cause}") from cause

    @classmethod
    def check_model(cls, model: Model) -> None:
        """Raises a ModelError if the model is not in a form that this back end runs."""
        if isinstance(model, EngineModel):
            model.graph()

    @classmethod
    def check_precision(cls, precision: Precision) -> None:
        """Raises a BackendError if this machine lacks what one of `precisions` needs."""
        return

    @classmethod
    def default_precision(cls) -> Precision:
        return cls.precisions[0]

    @abstractmethod
    def __init__(self, options: SessionOptions) -> None: ...

    @abstractmethod
    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]: ...

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        """Queues the work on the stream. The caller synchronises."""
        raise BackendError(f"{self.name} cannot read GPU memory. Choose a CUDA back end.")

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        """For timing: run again on the last inputs, with no copy to or from a GPU, and wait."""
        self.run(inputs)

    def layer_times(self, inputs: Mapping[str, Array], runs: int) -> list[LayerTime]:
        """Needs a new back end, made for a profiled job."""
        raise BackendError(f"{self.name} has no profile. Use tensorrt, native or onnxruntime.")

    @abstractmethod
    def close(self) -> None: ...


@contextmanager
def library_errors(backend: Backend, options: SessionOptions) -> Iterator[None]:
    """These libraries' exceptions share no base class."""
    try:
        yield
    except EdgeStereoError:
        raise
    except Exception as cause:
        raise ModelError(
            f"{backend.name} cannot run {options.model.name} at {options.size}: "
            f"{' '.join(str(cause).split())[:400]} Export the model again if it may be damaged, "
            "or run `edgestereo doctor --check`."
        ) from cause
