"""The GPU of the `tensorrt` back end. Each graph around the network is a small, cached engine."""

import hashlib
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from edgestereo.errors import BackendError
from edgestereo.export.engine import BuildProgress, import_tensorrt, tensorrt_logger
from edgestereo.formats.arrays import Array
from edgestereo.formats.cache import CacheEntry
from edgestereo.models.signature import Shape
from edgestereo.runtime.backends.device import Device
from edgestereo.runtime.backends.tensorrt.loaded_engine import checked, find_target, import_cuda
from edgestereo.runtime.device_arrays import DeviceArray

if TYPE_CHECKING:
    import onnx

# Of one shape. Pinned memory cannot be paged out, so a caller who keeps more gets copies.
_MAX_LENT_ARRAYS = 6


class _Loan:
    """The base of an array in pinned memory. It lives as long as any view of that array."""

    def __init__(self, pinned: Array) -> None:
        self._pinned, self.__array_interface__ = pinned, pinned.__array_interface__


class TensorRtDevice(Device):
    def __init__(self, stream: int | None, progress: BuildProgress | None) -> None:
        (self._cuda, self._driver), self._trt = import_cuda(), import_tensorrt()
        self._cuda_context = self._cuda.Device(0).retain_primary_context()
        self._log, self._progress = tensorrt_logger(self._trt), progress
        self._engines: dict[str, Any] = {}
        self._executions: dict[str, Any] = {}
        self._allocations: dict[int, Any] = {}
        self._staging: dict[int, Array] = {}
        self._uploading: set[int] = set()
        self._lent = defaultdict[object, list[list[Any]]](list)  # [pinned array, its loan]
        with self._context():
            self._runtime, self._copies = self._trt.Runtime(self._log), self._cuda.Stream()
        self.stream = stream or self._copies.handle

    @contextmanager
    def _context(self) -> Iterator[None]:
        self._cuda_context.push()
        try:
            yield
        finally:
            self._cuda_context.pop()

    def _require(self, succeeded: object) -> None:
        if not succeeded:
            raise BackendError(
                f"TensorRT failed: {self._log.pop_errors()}. Run `edgestereo doctor --check`."
            )

    def load(self, name: str, graph: "onnx.ModelProto") -> None:
        def build() -> bytes:
            from edgestereo.export.checked_engine import build_plan

            return build_plan(graph, target, None, None, self._progress)

        target = find_target()
        entry = CacheEntry("stages", hashlib.sha256(graph.SerializeToString()).hexdigest(), target)
        plan = entry.get(build)
        with self._context():
            engine = self._runtime.deserialize_cuda_engine(plan)
            if engine is None:
                engine = self._runtime.deserialize_cuda_engine(entry.get(build, stale=plan))
            self._require(engine is not None)
            self._engines[name], self._executions[name] = engine, engine.create_execution_context()
            self._require(self._executions[name] is not None)

    def run(self, name: str, tensors: Mapping[str, DeviceArray]) -> None:
        # With no CUDA graph, whose addresses are fixed: each result has buffers of its own.
        execution = self._executions[name]
        with self._context():
            for tensor, buffer in tensors.items():
                self._require(execution.set_tensor_address(tensor, buffer.pointer))
            self._require(execution.execute_async_v3(self.stream))

    def allocate(self, shape: Shape, dtype: str) -> DeviceArray:
        with self._context():
            allocation = self._cuda.mem_alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._allocations[int(allocation)] = allocation
        return DeviceArray(int(allocation), shape, np.dtype(dtype).str, self.stream)

    def upload(self, buffer: DeviceArray, values: Array) -> None:
        pointer, on_own_stream = buffer.pointer, self.stream == self._copies.handle
        with self._context():
            if pointer not in self._staging:
                self._staging[pointer] = self._cuda.pagelocked_zeros(buffer.shape, buffer.typestr)
            if pointer in self._uploading:
                self._wait()
            self._staging[pointer][...] = values
            self._cuda.memcpy_htod_async(
                self._allocations[pointer], self._staging[pointer], self._copies
            )
            self._uploading.add(pointer)
            if not on_own_stream:
                self._wait()

    def _wait(self) -> None:
        self._copies.synchronize()
        self._uploading.clear()

    def download(self, buffers: Sequence[DeviceArray]) -> list[Array]:
        with self._context():
            targets = [self._borrow(buffer) for buffer in buffers]
            for buffer, (pinned, _) in zip(buffers, targets, strict=True):
                allocation = self._allocations[buffer.pointer]
                self._cuda.memcpy_dtoh_async(pinned, allocation, self._copies)
            self._wait()
        return [np.asarray(loan) if loan else pinned.copy() for pinned, loan in targets]

    def _borrow(self, buffer: DeviceArray) -> tuple[Array, _Loan | None]:
        """Return pinned memory to download into, and its loan if the caller may keep it."""
        pool = self._lent[buffer.shape, buffer.typestr]
        entry = next((each for each in pool if each[1]() is None), None)
        if entry is None and len(pool) < _MAX_LENT_ARRAYS:
            pool.append(entry := [self._cuda.pagelocked_zeros(buffer.shape, buffer.typestr), None])
        if entry is not None:
            entry[1] = weakref.ref(loan := _Loan(entry[0]))
            return entry[0], loan
        if buffer.pointer not in self._staging:
            self._staging[buffer.pointer] = self._cuda.pagelocked_zeros(
                buffer.shape, buffer.typestr
            )
        return self._staging[buffer.pointer], None

    def readable(self, given: DeviceArray, spare: DeviceArray) -> DeviceArray:
        """Copy the array, since TensorRT needs addresses that are a multiple of 256."""
        byte_count = int(np.prod(given.shape))
        with self._context():
            copy = self._driver.cuMemcpyDtoDAsync
            checked(*copy(spare.pointer, given.pointer, byte_count, self.stream))
        return spare

    def close(self) -> None:
        with self._context():
            try:
                self._cuda.Context.synchronize()
            finally:
                # Each of these must be released before the one after it.
                self._executions, self._engines, self._runtime, self._copies = {}, {}, None, None
                for allocation in self._allocations.values():
                    allocation.free()
                self._allocations, self._staging = {}, {}
                self._lent.clear()
