"""An engine on the GPU: pinned buffers made once, and the network replayed as a CUDA graph."""

import importlib
import logging
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from edgestereo.errors import BackendError, ModelError
from edgestereo.export.engine import import_tensorrt, tensorrt_logger
from edgestereo.formats.arrays import Array, Size
from edgestereo.models.signature import STEREO_INPUTS
from edgestereo.runtime.device_arrays import DeviceArray

log = logging.getLogger(__name__)


class PlanRefusedError(ModelError):
    """TensorRT cannot load a plan."""


def import_cuda() -> tuple[Any, Any]:
    """pycuda, and the driver's bindings for the graph calls that pycuda lacks."""
    try:
        cuda = importlib.import_module("pycuda.driver")
        cuda.init()
        return cuda, importlib.import_module("cuda.bindings.driver")
    # With a broken driver, pycuda raises anything up to UnicodeDecodeError.
    except Exception as cause:
        raise BackendError(
            f"pycuda or cuda-bindings does not load ({cause}). With the CUDA toolkit's nvcc on "
            "PATH, run: pip install 'edgestereo[tensorrt]'"
        ) from cause


@contextmanager
def _current(cuda_context: Any) -> Iterator[None]:
    """Pushed for each call, so any thread may call; one left pushed would abort the exit."""
    cuda_context.push()
    try:
        yield
    finally:
        cuda_context.pop()


class LoadedEngine:
    """On the primary context, which TensorRT, PyTorch and CuPy share."""

    def __init__(self, plan: bytes, size: Size) -> None:
        cuda, driver = import_cuda()
        self._cuda_context = cuda.Device(0).retain_primary_context()
        self._state = _DeviceState(cuda, driver)
        # Also runs if the engine is dropped, or is still open when the program ends.
        self.close = weakref.finalize(self, _release, self._cuda_context, self._state)
        try:
            with _current(self._cuda_context):
                self._state.load(plan, size)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with _current(self._cuda_context):
            return self._state.run(inputs)

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        with _current(self._cuda_context):
            pointers = self._state.run_on_device(inputs, stream)
        return {
            name: DeviceArray(pointer, self._state.host[name].shape, "<f4", stream, self)
            for name, pointer in pointers.items()
        }

    def run_network(self) -> None:
        with _current(self._cuda_context):
            self._state.run_network()

    def profile(self, runs: int) -> Mapping[str, float]:
        """Each layer's milliseconds, summed over the runs."""
        with _current(self._cuda_context):
            return self._state.profile(runs)


def _release(cuda_context: Any, state: "_DeviceState") -> None:
    with _current(cuda_context):
        state.free()


def _checked(status: Any, *values: Any) -> Any:
    """Each of the driver's bindings returns a tuple that starts with a status."""
    if int(status):
        raise BackendError(f"CUDA failed with {status!r}. Run `edgestereo doctor --check`.")
    return values[0] if values else None


class _DeviceState:
    """Every method needs the CUDA context to be current."""

    def __init__(self, cuda: Any, driver: Any) -> None:
        self._cuda, self._driver, self._trt = cuda, driver, import_tensorrt()
        self._log = tensorrt_logger(self._trt)
        self.host: dict[str, Array] = {}
        self._device: dict[str, Any] = {}
        self._runtime = self._engine = self._execution = self._stream = self._graph = None  # type: Any
        self._latest_stream: int | None = None

    def load(self, plan: bytes, size: Size) -> None:
        self._runtime = self._trt.Runtime(self._log)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise PlanRefusedError(self._log.take_errors())
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            raise BackendError(
                f"TensorRT cannot start the engine: {self._log.take_errors()}. Free GPU memory."
            )
        for name in STEREO_INPUTS:
            self._require(
                self._execution.set_input_shape(name, STEREO_INPUTS["left"].shape_at(size))
            )
        for index in range(self._engine.num_io_tensors):
            name = self._engine.get_tensor_name(index)
            shape = tuple(self._execution.get_tensor_shape(name))
            dtype = np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name)))
            self.host[name] = self._cuda.pagelocked_zeros(shape, dtype)
            self._device[name] = self._cuda.mem_alloc(self.host[name].nbytes)
            self._require(self._execution.set_tensor_address(name, int(self._device[name])))
        self._stream = self._cuda.Stream()
        # TensorRT does lazy work in its first run, which a capture must not record.
        self.run({name: self.host[name] for name in STEREO_INPUTS})
        self._graph = self._capture()

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            raise BackendError(
                f"TensorRT failed: {self._log.take_errors()}. Run `edgestereo doctor --check`."
            )

    def _capture(self) -> Any:
        driver, stream = self._driver, self._stream.handle
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            _checked(*driver.cuStreamBeginCapture(stream, mode))
            enqueued = self._execution.execute_async_v3(stream)
            graph = _checked(*driver.cuStreamEndCapture(stream))
            try:
                self._require(enqueued)
                return _checked(*driver.cuGraphInstantiate(graph, 0))
            finally:
                driver.cuGraphDestroy(graph)
        except BackendError as cause:
            log.warning("Running with no CUDA graph, since its capture failed. %s", str(cause))
            return None

    def _use(self, stream: int) -> None:
        """The buffers are shared, so work on another stream must end before this one starts."""
        if self._latest_stream not in (None, stream):
            self._cuda.Context.synchronize()
        self._latest_stream = stream

    def _enqueue(self, stream: int) -> None:
        if self._graph is None:
            self._require(self._execution.execute_async_v3(stream))
        else:
            _checked(*self._driver.cuGraphLaunch(self._graph, stream))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self._use(self._stream.handle)
        for name, values in inputs.items():
            self.host[name][...] = values
            self._cuda.memcpy_htod_async(self._device[name], self.host[name], self._stream)
        self._enqueue(self._stream.handle)
        outputs = {name: each for name, each in self.host.items() if name not in STEREO_INPUTS}
        for name, buffer in outputs.items():
            self._cuda.memcpy_dtoh_async(buffer, self._device[name], self._stream)
        self._stream.synchronize()
        return outputs

    def run_on_device(self, inputs: Mapping[str, DeviceArray], stream: int) -> dict[str, int]:
        self._use(stream)
        # A CUDA graph's addresses are fixed, and a copy on the device costs microseconds.
        for name, view in inputs.items():
            target, byte_count = int(self._device[name]), self.host[name].nbytes
            _checked(*self._driver.cuMemcpyDtoDAsync(target, view.pointer, byte_count, stream))
        self._enqueue(stream)
        return {name: int(each) for name, each in self._device.items() if name not in STEREO_INPUTS}

    def run_network(self) -> None:
        self._use(self._stream.handle)
        self._enqueue(self._stream.handle)
        self._stream.synchronize()

    def profile(self, runs: int) -> Mapping[str, float]:
        trt, totals_ms = self._trt, defaultdict[str, float](float)

        class Profiler(trt.IProfiler):  # type: ignore[misc,name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                totals_ms[layer_name] += ms

        self._execution.profiler = Profiler()
        for _ in range(runs):
            self._require(self._execution.execute_async_v3(self._stream.handle))
            self._stream.synchronize()
        return dict(totals_ms)

    def free(self) -> None:
        try:
            self._cuda.Context.synchronize()
        finally:
            if self._graph is not None:
                self._driver.cuGraphExecDestroy(self._graph)
            # Each of these must go before the one after it.
            self._graph = self._execution = self._engine = self._runtime = self._stream = None
            for allocation in self._device.values():
                allocation.free()
            # Pinned memory goes with its last array, so one that a caller still reads stays valid.
            self._device, self.host = {}, {}
