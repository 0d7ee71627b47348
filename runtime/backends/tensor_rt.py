"""TensorRT, from a user's engine or from the engine cache."""

from collections.abc import Mapping

from edgestereo.export.engine import check_tensorrt_version, import_tensorrt
from edgestereo.export.models import EngineModel, Model
from edgestereo.export.torch_models import TorchModel
from edgestereo.formats.arrays import Array
from edgestereo.runtime.backends.base import Backend, Job, LayerTime, library_errors
from edgestereo.runtime.device_arrays import DeviceArray
from edgestereo.runtime.gpu import require_gpu
from edgestereo.runtime.loaded_engine import import_cuda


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
        from edgestereo.runtime.engines import check_engine_target

        if isinstance(model, EngineModel):
            check_engine_target(model)
        elif isinstance(model, TorchModel):
            # Its graph needs torch. Refusing here lets `auto` go on to a back end that does not.
            model.module()

    def __init__(self, job: Job) -> None:
        from edgestereo.runtime.engines import open_cached_engine, open_users_engine

        self._job = job
        with library_errors(self, job):
            if isinstance(job.model, EngineModel):
                self._engine = open_users_engine(job.model, job.size)
            else:
                self._engine = open_cached_engine(job)

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with library_errors(self, self._job):
            return self._engine.run(inputs)

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        with library_errors(self, self._job):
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
