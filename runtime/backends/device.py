"""The interface of a GPU: buffers, copies, and the small graphs that run around a network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from edgestereo.formats.arrays import Array
from edgestereo.models.signature import Shape
from edgestereo.runtime.device_arrays import DeviceArray

if TYPE_CHECKING:
    import onnx


class Device(ABC):
    """A back end's GPU, whose work runs in order on one stream. One thread calls at a time."""

    stream: int  # to give to the back end's `run_on_device`

    @abstractmethod
    def load(self, name: str, graph: "onnx.ModelProto") -> None:
        """Make a graph of fixed shapes ready to `run`."""

    @abstractmethod
    def run(self, name: str, tensors: Mapping[str, DeviceArray]) -> None:
        """Queue a graph, with a buffer for each of its inputs and outputs."""

    @abstractmethod
    def allocate(self, shape: Shape, dtype: str) -> DeviceArray:
        """Return a buffer that lasts until `close`."""

    @abstractmethod
    def upload(self, buffer: DeviceArray, values: Array) -> None:
        """Fill a buffer. `values` may change as soon as this returns."""

    @abstractmethod
    def download(self, buffers: Sequence[DeviceArray]) -> list[Array]:
        """Wait for the queued work, and return copies that the caller may keep."""

    def readable(self, given: DeviceArray, spare: DeviceArray) -> DeviceArray:
        """Return a user's array as one that a graph can read, which may be a copy in `spare`."""
        return given

    @abstractmethod
    def close(self) -> None: ...
