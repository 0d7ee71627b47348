"""ONNX Runtime's CUDA provider, with buffers bound once and the frame replayed as a CUDA graph."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from edgestereo.errors import BackendError
from edgestereo.export.onnx_runtime import import_onnxruntime, session_options
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model
from edgestereo.models.signature import OPSET
from edgestereo.models.torch_models import TorchModel
from edgestereo.runtime.backends.base import Backend, SessionOptions, library_errors
from edgestereo.runtime.backends.onnx_cpu import open_session
from edgestereo.runtime.device_arrays import DeviceArray
from edgestereo.runtime.gpu import require_gpu

log = logging.getLogger(__name__)

_PROVIDER, _DEVICE = "CUDAExecutionProvider", "cuda"
_REMEDY = (
    "Install its CUDA and cuDNN with: pip install 'onnxruntime-gpu[cuda,cudnn]'. "
    "For a CUDA 12 driver, take a version below 1.27."
)


def _check_on_gpu(session: Any) -> None:
    """Where the provider fails to load, ONNX Runtime only logs it, and runs on the CPU."""
    if session.get_providers()[0] != _PROVIDER:
        raise BackendError(f"ONNX Runtime fell back to the CPU. {_REMEDY}")


def _one_convolution() -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, (1, 1, 1, 1)) for n in "xy")
    weight = numpy_helper.from_array(np.ones((1, 1, 1, 1), np.float32), "w")
    body = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "", [x], [y], [weight])
    graph = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", OPSET)])
    return bytes(graph.SerializeToString())


class OnnxCudaBackend(Backend):
    name = "onnxruntime-cuda"
    precisions = ("fp16", "fp32")
    on_gpu = True

    @classmethod
    def check(cls) -> str:
        require_gpu()
        onnxruntime = import_onnxruntime()
        if _PROVIDER not in onnxruntime.get_available_providers():
            raise BackendError(
                "This ONNX Runtime has no CUDA provider. Run: pip uninstall onnxruntime "
                "onnxruntime-gpu, then install onnxruntime-gpu alone."
            )
        # From 1.21 it finds the CUDA libraries that pip installed, but only when asked.
        getattr(onnxruntime, "preload_dlls", lambda: None)()
        try:
            session = onnxruntime.InferenceSession(
                _one_convolution(), session_options(), [_PROVIDER], enable_fallback=0
            )
            session.run(None, {"x": np.ones((1, 1, 1, 1), np.float32)})
        except Exception as cause:
            raise BackendError(f"ONNX Runtime cannot use the GPU ({cause}). {_REMEDY}") from cause
        _check_on_gpu(session)
        return str(onnxruntime.__version__)

    @classmethod
    def check_model(cls, model: Model) -> None:
        super().check_model(model)
        if isinstance(model, TorchModel):
            # Its graph needs torch. Refusing here lets `auto` go on to a back end that does not.
            model.module()

    def __init__(self, options: SessionOptions) -> None:
        self._options = options
        self._host: _BoundSession | None = None
        self._streams: dict[int, _BoundSession] = {}

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with library_errors(self, self._options):
            self._host = bound = self._host or self._replaying_session()
            for name, values in inputs.items():
                bound.inputs[name].update_inplace(values)
            bound.run()
            return {name: value.numpy() for name, value in bound.outputs.items()}

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        if self._host is None:
            self.run(inputs)
        else:
            self._host.run()

    def _replaying_session(self) -> "_BoundSession":
        try:
            bound = _BoundSession(self._options, {"enable_cuda_graph": "1"})
            bound.run()
        except BackendError:
            raise
        except Exception as cause:
            log.warning("Running with no CUDA graph, which ONNX Runtime refused: %s", str(cause))
            return _BoundSession(self._options, {})
        return bound

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        """The caller's buffers are read where they lie. They may move, so nothing is replayed."""
        with library_errors(self, self._options):
            if stream not in self._streams:
                self._streams[stream] = _BoundSession(
                    self._options, {"user_compute_stream": str(stream)}
                )
            bound = self._streams[stream]
            for name, view in inputs.items():
                bound.binding.bind_input(name, _DEVICE, 0, np.uint8, view.shape, view.pointer)
            queue_only = import_onnxruntime().RunOptions()
            queue_only.add_run_config_entry("disable_synchronize_execution_providers", "1")
            bound.run(queue_only)
        return {
            name: DeviceArray(value.data_ptr(), tuple(value.shape()), "<f4", stream, bound)
            for name, value in bound.outputs.items()
        }

    def close(self) -> None:
        self._host = None
        self._streams.clear()


class _BoundSession:
    def __init__(self, options: SessionOptions, provider_options: dict[str, str]) -> None:
        self._session = open_session(options, [(_PROVIDER, {"use_tf32": "0", **provider_options})])
        _check_on_gpu(self._session)
        self.binding = self._session.io_binding()
        self.inputs = self._allocate(self._session.get_inputs(), np.uint8)
        self.outputs = self._allocate(self._session.get_outputs(), np.float32)
        for name, value in self.inputs.items():
            self.binding.bind_ortvalue_input(name, value)
        for name, value in self.outputs.items():
            self.binding.bind_ortvalue_output(name, value)

    @staticmethod
    def _allocate(tensors: list[Any], dtype: type) -> dict[str, Any]:
        allocate = import_onnxruntime().OrtValue.ortvalue_from_shape_and_type
        return {each.name: allocate(each.shape, dtype, _DEVICE, 0) for each in tensors}

    def run(self, options: Any = None) -> None:
        self._session.run_with_iobinding(self.binding, options)
