"""Building TensorRT engines, on TensorRT 10.3 to 11. The graph's own types set the precision."""

import importlib
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from edgestereo.errors import BackendError, ModelError
from edgestereo.formats.arrays import Array
from edgestereo.models.engine_card import EngineTarget
from edgestereo.models.signature import Shape

log = logging.getLogger(__name__)

_FOR_CUDA_12 = "pip install tensorrt-cu12 'cuda-bindings<13' pycuda"
_INSTALL_REMEDY = (
    "With the CUDA toolkit's nvcc on PATH, run: pip install 'edgestereo[tensorrt]', or for a CUDA "
    f"12 driver: {_FOR_CUDA_12}. On a Jetson, install nvidia-jetpack and make the venv with "
    "--system-site-packages."
)
_DLA_REMEDY = (
    "On the Jetson itself, run: sudo apt install nvidia-l4t-dla-compiler && sudo ldconfig. A "
    "container gets that library from the host, with --runtime nvidia."
)

# (phase, steps done, steps in all). A phase ends with the two counts equal.
BuildProgress = Callable[[str, int, int], None]


class EngineHost(NamedTuple):
    """The machine that runs engines. `runtime` supplies it, as this package cannot run one."""

    find_target: Callable[[], EngineTarget]  # raises a BackendError where no engine can run
    run_plan: Callable[[bytes, Mapping[str, Array]], Mapping[str, Array]]


class BuiltEngine(NamedTuple):
    plan: bytes
    timing_cache: bytes


def import_tensorrt() -> Any:
    try:
        return importlib.import_module("tensorrt")
    except (ImportError, OSError) as cause:
        remedy = _DLA_REMEDY if "libnvdla_compiler" in str(cause) else _INSTALL_REMEDY
        raise BackendError(f"TensorRT does not load ({cause}). {remedy}") from cause


def start_tensorrt(trt: Any, kind: Any) -> Any:
    """Return a new `trt.Builder` or `trt.Runtime`. Making one is TensorRT's first use of CUDA."""
    logger = tensorrt_logger(trt)
    try:
        return kind(logger)
    # The bindings raise a TypeError when TensorRT returns no object.
    except (TypeError, RuntimeError) as cause:
        raise BackendError(
            f"TensorRT {trt.__version__} cannot start: {logger.pop_errors()}. pip's tensorrt is "
            "for CUDA 13. If `edgestereo doctor` shows a driver for CUDA 12, run: pip uninstall "
            f"tensorrt tensorrt-cu13 tensorrt-cu13-bindings tensorrt-cu13-libs && {_FOR_CUDA_12}"
        ) from cause


@cache
def tensorrt_logger(trt: Any) -> Any:
    """Return the process's one logger, which keeps recent errors. TensorRT ignores any other."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors = [*self.errors[-9:], message]

        def pop_errors(self) -> str:
            errors, self.errors = self.errors, []
            return "; ".join(errors) or "it gave no reason"

    return Logger()


def build_engine(
    graph: bytes,
    shape_ranges: Mapping[str, Sequence[Shape]] | None = None,
    *,
    workspace_mb: int | None = None,
    timing_cache: bytes = b"",
    progress: BuildProgress | None = None,
) -> BuiltEngine:
    """Build an engine. A graph of any size needs each input's smallest, usual and largest shape."""
    trt = import_tensorrt()
    logger = tensorrt_logger(trt)
    logger.pop_errors()
    builder = start_tensorrt(trt, trt.Builder)
    # The flag's bit differs between versions.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        errors = "\n".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise ModelError(
            f"TensorRT {trt.__version__} cannot read the graph. Export it again.\n{errors}"
        )
    config = builder.create_builder_config()
    # TF32 would round the parts that the graph keeps in FP32 on purpose to 10 bits.
    config.clear_flag(trt.BuilderFlag.TF32)
    if workspace_mb is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
    if shape_ranges:
        profile = builder.create_optimization_profile()
        for name, shapes in shape_ranges.items():
            profile.set_shape(name, *shapes)
        config.add_optimization_profile(profile)
    timings = config.create_timing_cache(timing_cache)
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    config.progress_monitor = monitor = _progress_monitor(trt, progress or (lambda *_: None))
    plan = builder.build_serialized_network(network, config)
    if monitor.interrupted:
        raise KeyboardInterrupt
    if plan is None:
        raise BackendError(
            f"TensorRT could not build the engine: {logger.pop_errors()}. If memory ran out, "
            "close other programs, or choose a smaller --size or another --workspace-mb."
        )
    return BuiltEngine(bytes(plan), bytes(timings.serialize() or b""))


def _progress_monitor(trt: Any, progress: BuildProgress) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.interrupted = False
            self._steps: dict[str, int] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self._steps[phase_name] = max(1, num_steps)
            self._report(phase_name, 0)

        def step_complete(self, phase_name: str, step: int) -> bool:
            self._report(phase_name, min(step + 1, self._steps.get(phase_name, 1) - 1))
            return not self.interrupted

        def phase_finish(self, phase_name: str) -> None:
            self._report(phase_name, self._steps.get(phase_name, 1))

        def _report(self, phase_name: str, done: int) -> None:
            # An exception cannot cross TensorRT's frames, so Ctrl-C cancels the build instead.
            try:
                progress(phase_name, done, self._steps.get(phase_name, 1))
            except KeyboardInterrupt:
                self.interrupted = True

    return Monitor()
