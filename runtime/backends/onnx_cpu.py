"""ONNX Runtime on the CPU, which a plain install has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from edgestereo.export.conversion import graph_at
from edgestereo.export.graphs import SIZE_AXES, session_options
from edgestereo.formats.arrays import Array
from edgestereo.runtime.backends.base import Backend, Job, library_errors


def open_session(job: Job, providers: list[Any]) -> Any:
    options = session_options()
    # With the size known, all arithmetic on shapes folds away as the graph loads.
    for name in SIZE_AXES.values():
        options.add_free_dimension_override_by_name(name, getattr(job.size, name))
    graph = graph_at(job.model, job.graph_precision)
    return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)


class OnnxCpuBackend(Backend):
    name = "onnxruntime"
    precisions = ("fp32", "fp16", "int8")

    @classmethod
    def check(cls) -> str:
        return str(onnxruntime.__version__)

    def __init__(self, job: Job) -> None:
        self._job = job
        with library_errors(self, job):
            self._session = open_session(job, ["CPUExecutionProvider"])
            self._binding = self._session.io_binding()
            self._outputs = {
                output.name: np.empty(output.shape, np.float32)
                for output in self._session.get_outputs()
            }
            for name, buffer in self._outputs.items():
                self._binding.bind_ortvalue_output(
                    name, onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
                )

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        with library_errors(self, self._job):
            for name, values in inputs.items():
                self._binding.bind_cpu_input(name, values)
            self._session.run_with_iobinding(self._binding)
        return self._outputs

    def close(self) -> None:
        del self._binding, self._session
