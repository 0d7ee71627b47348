"""An engine on the GPU: pinned buffers are allocated once, and a run is one CUDA graph launch."""

import importlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from edgestereo.errors import BackendError, ModelError
from edgestereo.export.engine import EngineHost, import_tensorrt, tensorrt_logger
from edgestereo.formats.arrays import Array
from edgestereo.models.engine_card import EngineTarget
from edgestereo.models.signature import Shape
from edgestereo.runtime.device_arrays import DeviceArray
from edgestereo.runtime.gpu import require_gpu

log = logging.getLogger(__name__)


class PlanRefusedError(ModelError):
    """TensorRT cannot load a plan."""


def import_cuda() -> tuple[Any, Any]:
    """Return pycuda, and the driver's bindings for the CUDA graph calls that pycuda lacks."""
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


def find_target() -> EngineTarget:
    """Return this machine's GPU and TensorRT version, or raise if it cannot run engines."""
    gpu, version = require_gpu(), import_tensorrt().__version__
    if tuple(map(int, version.split(".")[:2])) < (10, 3):
        raise BackendError(f"This is TensorRT {version}. Upgrade to 10.3 or later (JetPack 6.1).")
    import_cuda()
    return EngineTarget(gpu=gpu.name, compute_capability=gpu.compute_capability, tensorrt=version)


def _run_plan(plan: bytes, inputs: Mapping[str, Array]) -> dict[str, Array]:
    with closing(LoadedEngine(plan, {name: x.shape for name, x in inputs.items()})) as engine:
        return {name: each.copy() for name, each in engine.run(inputs).items()}


THIS_MACHINE = EngineHost(find_target, _run_plan)


def checked(status: Any, *values: Any) -> Any:
    """Return the value of a driver call, whose result is a tuple that starts with a status."""
    if int(status):
        raise BackendError(f"CUDA failed with {status!r}. Run `edgestereo doctor --check`.")
    return values[0] if values else None


class LoadedEngine:
    """A plan with its buffers, in the primary context that TensorRT, PyTorch and CuPy share."""

    def __init__(self, plan: bytes, input_shapes: Mapping[str, Shape]) -> None:
        (self._cuda, self._driver), self._trt = import_cuda(), import_tensorrt()
        self._cuda_context = self._cuda.Device(0).retain_primary_context()
        self._log = tensorrt_logger(self._trt)
        self._host: dict[str, Array] = {}
        self._device: dict[str, Any] = {}
        self._runtime = self._engine = self._execution = self._stream = self._graph = None  # type: Any
        self._latest_stream: int | None = None
        try:
            with self._context():
                self._load(plan, input_shapes)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _context(self, stream: int | None = None) -> Iterator[None]:
        """Make the CUDA context current in this thread, for work on `stream`."""
        self._cuda_context.push()
        try:
            # The buffers are shared, so work on another stream must end before this one starts.
            if self._latest_stream not in (None, stream):
                self._cuda.Context.synchronize()
            self._latest_stream = stream
            yield
        finally:
            self._cuda_context.pop()  # a context that is left pushed aborts the process at exit

    def _load(self, plan: bytes, input_shapes: Mapping[str, Shape]) -> None:
        self._runtime = self._trt.Runtime(self._log)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise PlanRefusedError(
                f"TensorRT cannot load the engine: {self._log.pop_errors()}. Free GPU memory, or "
                "export it again on this machine."
            )
        self._execution = self._engine.create_execution_context()
        if self._execution is None:
            raise BackendError(
                f"TensorRT cannot start the engine: {self._log.pop_errors()}. Free GPU memory."
            )
        for name, shape in input_shapes.items():
            self._require(self._execution.set_input_shape(name, shape))
        for name in map(self._engine.get_tensor_name, range(self._engine.num_io_tensors)):
            shape = tuple(self._execution.get_tensor_shape(name))
            dtype = np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name)))
            self._host[name] = self._cuda.pagelocked_zeros(shape, dtype)
            self._device[name] = self._cuda.mem_alloc(self._host[name].nbytes)
            self._require(self._execution.set_tensor_address(name, int(self._device[name])))
        self._output_names = [name for name in self._host if name not in input_shapes]
        self._stream = self._cuda.Stream()
        # TensorRT does lazy work in its first run, which a capture must not record.
        self.run({name: self._host[name] for name in input_shapes})
        self._graph = self._capture()

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            raise BackendError(
                f"TensorRT failed: {self._log.pop_errors()}. Run `edgestereo doctor --check`."
            )

    def _capture(self) -> Any:
        driver, stream = self._driver, self._stream.handle
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            checked(*driver.cuStreamBeginCapture(stream, mode))
            enqueued = self._execution.execute_async_v3(stream)
            graph = checked(*driver.cuStreamEndCapture(stream))
            try:
                self._require(enqueued)
                return checked(*driver.cuGraphInstantiate(graph, 0))
            finally:
                driver.cuGraphDestroy(graph)
        except BackendError as cause:
            log.warning("Running with no CUDA graph, since its capture failed. %s", str(cause))
            return None

    def _enqueue(self, stream: int) -> None:
        if self._graph is None:
            self._require(self._execution.execute_async_v3(stream))
        else:
            checked(*self._driver.cuGraphLaunch(self._graph, stream))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._context(self._stream.handle):
            for name, values in inputs.items():
                self._host[name][...] = values
                self._cuda.memcpy_htod_async(self._device[name], self._host[name], self._stream)
            self._enqueue(self._stream.handle)
            for name in self._output_names:
                self._cuda.memcpy_dtoh_async(self._host[name], self._device[name], self._stream)
            self._stream.synchronize()
        return {name: self._host[name] for name in self._output_names}

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int, owner: object
    ) -> dict[str, DeviceArray]:
        with self._context(stream):
            # A CUDA graph's addresses are fixed, and a copy on the device costs microseconds.
            for name, view in inputs.items():
                target, byte_count = int(self._device[name]), self._host[name].nbytes
                checked(*self._driver.cuMemcpyDtoDAsync(target, view.pointer, byte_count, stream))
            self._enqueue(stream)
        return {
            name: DeviceArray(int(self._device[name]), host.shape, host.dtype.str, stream, owner)
            for name, host in self._host.items()
            if name in self._output_names
        }

    def run_network(self) -> None:
        with self._context(self._stream.handle):
            self._enqueue(self._stream.handle)
            self._stream.synchronize()

    def profile(self, runs: int) -> Mapping[str, float]:
        """Return each layer's milliseconds, summed over the runs."""
        trt, totals_ms = self._trt, defaultdict[str, float](float)

        class Profiler(trt.IProfiler):  # type: ignore[misc,name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                totals_ms[layer_name] += ms

        with self._context(self._stream.handle):
            self._execution.profiler = Profiler()
            for _ in range(runs):
                self._require(self._execution.execute_async_v3(self._stream.handle))
                self._stream.synchronize()
        return dict(totals_ms)

    def close(self) -> None:
        self._latest_stream = None
        with self._context():
            try:
                self._cuda.Context.synchronize()
            finally:
                if self._graph is not None:
                    self._driver.cuGraphExecDestroy(self._graph)
                # Each of these must be released before the one after it.
                self._graph = self._execution = self._engine = self._runtime = self._stream = None
                for allocation in self._device.values():
                    allocation.free()
                # Pinned memory is freed with its last array, so one that a caller holds is valid.
                self._device, self._host = {}, {}
