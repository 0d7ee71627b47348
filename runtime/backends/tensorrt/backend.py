"""The `tensorrt` back end, which runs a user's engine or one from the cache."""

import importlib
import logging
import weakref
from collections.abc import Mapping

from edgestereo.errors import ModelError
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.engine import BuildProgress, import_tensorrt, start_tensorrt
from edgestereo.formats.arrays import Array
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.engine_card import SizeRange
from edgestereo.runtime.backends.base import Backend, LayerTime, SessionOptions
from edgestereo.runtime.backends.tensorrt.device import TensorRtDevice
from edgestereo.runtime.backends.tensorrt.loaded_engine import (
    THIS_MACHINE,
    LoadedEngine,
    PlanRefusedError,
    find_target,
)
from edgestereo.runtime.device_arrays import DeviceArray

log = logging.getLogger(__name__)


class TensorRtBackend(Backend):
    name = "tensorrt"
    precisions = ("fp16", "fp32", "int8")
    on_gpu = has_device = builds_engines = True

    @classmethod
    def check(cls) -> str:
        version, trt = find_target().tensorrt, import_tensorrt()
        # A TensorRT for a newer CUDA than the driver's imports, and fails only when it is used.
        context = importlib.import_module("pycuda.driver").Device(0).retain_primary_context()
        context.push()
        try:
            start_tensorrt(trt, trt.Runtime)
        finally:
            context.pop()
        return version

    @classmethod
    def check_model(cls, model: Model) -> None:
        if not isinstance(model, EngineModel):
            super().check_model(model)
            return
        built, here = model.engine_card.target, find_target()
        if (built.compute_capability, built.tensorrt) != (here.compute_capability, here.tensorrt):
            raise ModelError(
                f"{model.path} was built for {built}, but this is {here}. An engine runs only "
                "where both match: copy the ONNX file here, and export the engine from that."
            )
        if built.gpu != here.gpu:
            log.warning(
                "%s was tuned for a %s. One built here may be faster.", model.path, built.gpu
            )

    @classmethod
    def open_device(cls, stream: int | None, progress: BuildProgress | None) -> TensorRtDevice:
        return TensorRtDevice(stream, progress)

    def __init__(self, options: SessionOptions) -> None:
        if isinstance(model := options.model, EngineModel):
            self._engine = LoadedEngine(model.plan, model.signature.input_shapes(options.size))
        else:
            self._engine = _load_cached_engine(options)
        # It also runs if the back end is dropped, or is still open when the program ends.
        self._release = weakref.finalize(self, self._engine.close)

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        return self._engine.run(inputs)

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        return self._engine.run_on_device(inputs, stream, owner=self)

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        self._engine.run_network()

    def layer_times(self, inputs: Mapping[str, Array], runs: int) -> list[LayerTime]:
        self.run(inputs)
        # TensorRT reports only layer names, and a fused layer has no single operator.
        return [
            LayerTime(name, "Conv" if "conv" in name.lower() else "other", total_ms / runs)
            for name, total_ms in self._engine.profile(runs).items()
        ]

    def close(self) -> None:
        self._release()


def _load_cached_engine(options: SessionOptions) -> LoadedEngine:
    from edgestereo.export.checked_engine import build_checked_engine
    from edgestereo.export.rewriting import cache_entry

    def build() -> bytes:
        graph, sizes = ExportOptions(options.graph_precision, size), SizeRange.only(size)
        return build_checked_engine(model, graph, sizes, THIS_MACHINE, options.progress)[0]

    model, size = options.model, options.size
    entry = cache_entry("engines", model, options.precision, size, find_target())
    plan, shapes = entry.get(build), model.signature.input_shapes(size)
    try:
        return LoadedEngine(plan, shapes)
    except PlanRefusedError as cause:
        log.warning("Rebuilding a cached engine. %s", str(cause))
        return LoadedEngine(entry.get(build, stale=plan), shapes)
