"""The `onnxruntime-cuda` back end: buffers are bound once, and a run is one CUDA graph."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from edgestereo.errors import BackendError
from edgestereo.export.onnx_runtime import import_onnxruntime, session_options
from edgestereo.formats.arrays import Array
from edgestereo.models.signature import OPSET
from edgestereo.runtime.backends.base import Backend, SessionOptions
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
    """Raise if the provider failed to load. ONNX Runtime only logs that, and uses the CPU."""
    if session.get_providers()[0] != _PROVIDER:
        raise BackendError(f"ONNX Runtime fell back to the CPU. {_REMEDY}")


def _probe_graph() -> bytes:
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
                _probe_graph(), session_options(), [_PROVIDER], enable_fallback=0
            )
            session.run(None, {"x": np.ones((1, 1, 1, 1), np.float32)})
        except Exception as cause:
            raise BackendError(f"ONNX Runtime cannot use the GPU ({cause}). {_REMEDY}") from cause
        _check_on_gpu(session)
        return str(onnxruntime.__version__)

    def __init__(self, options: SessionOptions) -> None:
        self._options = options
        self._host: _BoundSession | None = None
        self._streams: dict[int, _BoundSession] = {}

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        self._host = bound = self._host or self._open_with_cuda_graph()
        for name, values in inputs.items():
            bound.inputs[name].update_inplace(values)
        bound.run()
        return {name: value.numpy() for name, value in bound.outputs.items()}

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        if self._host is None:
            self.run(inputs)
        else:
            self._host.run()

    def _open_with_cuda_graph(self) -> "_BoundSession":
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
        """Read the caller's buffers in place. Their addresses may change, so use no CUDA graph."""
        if stream not in self._streams:
            settings = {"user_compute_stream": str(stream)}
            self._streams[stream] = _BoundSession(self._options, settings)
        bound, outputs = self._streams[stream], {}
        for name, view in inputs.items():
            dtype = np.dtype(view.typestr).type
            bound.binding.bind_input(name, _DEVICE, 0, dtype, view.shape, view.pointer)
        queue_only = import_onnxruntime().RunOptions()
        queue_only.add_run_config_entry("disable_synchronize_execution_providers", "1")
        bound.run(queue_only)
        for name, tensor in self._options.model.signature.outputs.items():
            layout = tensor.shape_at(self._options.size), np.dtype(tensor.dtype).str
            outputs[name] = DeviceArray(bound.outputs[name].data_ptr(), *layout, stream, bound)
        return outputs

    def close(self) -> None:
        self._host = None
        self._streams.clear()


class _BoundSession:
    def __init__(self, options: SessionOptions, provider_options: dict[str, str]) -> None:
        self._session = open_session(options, [(_PROVIDER, {"use_tf32": "0", **provider_options})])
        _check_on_gpu(self._session)
        self.binding = self._session.io_binding()
        allocate, size = import_onnxruntime().OrtValue.ortvalue_from_shape_and_type, options.size
        self.inputs, self.outputs = (
            {n: allocate(x.shape_at(size), np.dtype(x.dtype), _DEVICE, 0) for n, x in specs.items()}
            for specs in options.model.signature
        )
        for name, value in self.inputs.items():
            self.binding.bind_ortvalue_input(name, value)
        for name, value in self.outputs.items():
            self.binding.bind_ortvalue_output(name, value)

    def run(self, options: Any = None) -> None:
        self._session.run_with_iobinding(self.binding, options)
