"""PyTorch, on the CPU and on CUDA."""

import logging
from collections.abc import Mapping
from typing import Any

from edgestereo.errors import BackendError, needs_extra
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model
from edgestereo.runtime.backends.base import Backend, SessionOptions, library_errors
from edgestereo.runtime.device_arrays import DEFAULT_STREAM, DeviceArray
from edgestereo.runtime.gpu import require_gpu

log = logging.getLogger(__name__)

_WARM_UP_RUNS = 3


def _import_torch() -> Any:
    with needs_extra("train", "A PyTorch back end"):
        import torch
    return torch


class TorchBackend(Backend):
    name = "torch"
    precisions = ("fp32", "bf16")
    _device = "cpu"

    @classmethod
    def check(cls) -> str:
        return str(_import_torch().__version__)

    @classmethod
    def check_model(cls, model: Model) -> None:
        model.module()

    def __init__(self, options: SessionOptions) -> None:
        self._options, self._torch = options, _import_torch()
        torch, module = self._torch, options.model.module().copy_to(self._device)
        self._output_names = module.output_names
        self._module = torch.compile(module, dynamic=False) if options.compiled else module
        self._inputs = {
            name: torch.zeros(
                spec.shape_at(options.size), dtype=getattr(torch, spec.dtype), device=self._device
            )
            for name, spec in options.model.signature.inputs.items()
        }

    def _forward(self) -> dict[str, Any]:
        torch, precision = self._torch, self._options.precision
        dtype = torch.float16 if precision == "fp16" else torch.bfloat16
        # A CUDA graph must not capture casts from a cache that is later emptied.
        mixed = torch.autocast(self._device, dtype, precision != "fp32", cache_enabled=False)
        with torch.no_grad(), mixed:
            maps = self._module(*self._inputs.values())
        return {
            name: each.contiguous() for name, each in zip(self._output_names, maps, strict=True)
        }

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with library_errors(self, self._options):
            for name, values in inputs.items():
                self._inputs[name].numpy()[...] = values
            return {name: each.numpy() for name, each in self._forward().items()}

    def close(self) -> None:
        del self._module, self._inputs


class TorchCudaBackend(TorchBackend):
    name = "torch-cuda"
    precisions = ("fp16", "fp32", "bf16")  # type: ignore[assignment]
    on_gpu = True
    _device = "cuda"

    @classmethod
    def check(cls) -> str:
        require_gpu()
        if not _import_torch().cuda.is_available():
            raise BackendError("This PyTorch cannot use the GPU. Install a build for your CUDA.")
        return super().check()

    def __init__(self, options: SessionOptions) -> None:
        with library_errors(self, options):
            super().__init__(options)
            self._stream = self._torch.cuda.Stream()
            self._stream.wait_stream(self._torch.cuda.current_stream())
            self._graph = self._capture()
            self._pinned = {
                name: self._torch.empty_like(each, device="cpu", pin_memory=True)
                for name, each in (self._inputs | self._outputs).items()
            }

    def _tuned(self) -> Any:
        return self._torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)

    def _capture(self) -> Any:
        cuda = self._torch.cuda
        with self._tuned(), cuda.stream(self._stream):
            for _ in range(_WARM_UP_RUNS):
                self._outputs = self._forward()
        self._stream.synchronize()
        graph = cuda.CUDAGraph()
        try:
            with self._tuned(), cuda.graph(graph, capture_error_mode="thread_local"):
                self._outputs = self._forward()
        except RuntimeError as cause:
            log.warning("Running with no CUDA graph, since its capture failed: %s", str(cause))
            return None
        return graph

    def _enqueue(self) -> None:
        if self._graph is not None:
            self._graph.replay()
            return
        with self._tuned():
            for name, each in self._forward().items():
                self._outputs[name].copy_(each)

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with library_errors(self, self._options), self._torch.cuda.stream(self._stream):
            for name, values in inputs.items():
                self._pinned[name].numpy()[...] = values
                self._inputs[name].copy_(self._pinned[name], non_blocking=True)
            self._enqueue()
            for name, each in self._outputs.items():
                self._pinned[name].copy_(each, non_blocking=True)
            self._stream.synchronize()
        return {name: self._pinned[name].numpy() for name in self._outputs}

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        with self._torch.cuda.stream(self._stream):
            self._enqueue()
        self._stream.synchronize()

    def run_on_device(
        self, inputs: Mapping[str, DeviceArray], stream: int
    ) -> Mapping[str, DeviceArray]:
        cuda = self._torch.cuda
        theirs = cuda.default_stream() if stream == DEFAULT_STREAM else cuda.ExternalStream(stream)
        with library_errors(self, self._options), cuda.stream(theirs):
            for name, view in inputs.items():
                self._inputs[name].copy_(self._torch.as_tensor(view, device="cuda"))
            self._enqueue()
        return {
            name: DeviceArray(each.data_ptr(), tuple(each.shape), "<f4", stream, each)
            for name, each in self._outputs.items()
        }

    def close(self) -> None:
        self._torch.cuda.synchronize()
        super().close()
        del self._graph, self._outputs, self._pinned
        self._torch.cuda.empty_cache()
