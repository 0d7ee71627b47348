"""TensorRT, from a user's engine or from the engine cache."""

from collections.abc import Mapping

from edgestereo.export.engine import check_tensorrt_version, import_tensorrt
from edgestereo.formats.arrays import Array
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.torch_models import TorchModel
from edgestereo.runtime.backends.base import Backend, LayerTime, SessionOptions, library_errors
from edgestereo.runtime.backends.tensorrt.loaded_engine import import_cuda
from edgestereo.runtime.device_arrays import DeviceArray
from edgestereo.runtime.gpu import require_gpu


class TensorRtBackend(Backend):
    name = "tensorrt"
    precisions = ("fp16", "fp32", "int8")
    on_gpu = True

    @classmethod
    def check(cls) -> str:
        require_gpu()
        trt = import_tensorrt()
        check_tensorrt_version(trt)
        import_cuda()
        return str(trt.__version__)

    @classmethod
    def check_model(cls, model: Model) -> None:
        from edgestereo.runtime.backends.tensorrt.engines import check_engine_target

        if isinstance(model, EngineModel):
            check_engine_target(model)
        elif isinstance(model, TorchModel):
            # Its graph needs torch. Refusing here lets `auto` go on to a back end that does not.
            model.module()

    def __init__(self, options: SessionOptions) -> None:
        from edgestereo.runtime.backends.tensorrt.engines import (
            open_cached_engine,
            open_users_engine,
        )

        self._options = options
        with library_errors(self, options):
            if isinstance(options.model, EngineModel):
                self._engine = open_users_engine(options.model, options.size)
            else:
                self._engine = open_cached_engine(options)

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with library_errors(self, self._options):
            return self._engine.run(inputs)

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        with library_errors(self, self._options):
            return self._engine.run_on_device(inputs, stream)

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        self._engine.run_network()

    def layer_times(self, inputs: Mapping[str, Array], runs: int) -> list[LayerTime]:
        self.run(inputs)
        # It tells only names, and a fused layer has no one operator.
        return [
            LayerTime(name, "Conv" if "conv" in name.lower() else "other", total_ms / runs)
            for name, total_ms in self._engine.profile(runs).items()
        ]

    def close(self) -> None:
        self._engine.close()
