"""The `native` back end."""

from collections.abc import Mapping

import cv2
import numpy as np

from edgestereo.errors import BackendError, ModelError
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model
from edgestereo.network.padding import padding_px
from edgestereo.runtime.backends.base import Backend, LayerTime, SessionOptions
from edgestereo.runtime.backends.native.executor import Executor
from edgestereo.runtime.backends.native.library import load_library
from edgestereo.runtime.backends.native.network import add_network, find_unsupported_part
from edgestereo.runtime.backends.native.parameters import Module, WeightsMismatchError
from edgestereo.runtime.backends.native.plan import plan_program
from edgestereo.runtime.backends.native.program import Program
from edgestereo.version import VERSION


class NativeBackend(Backend):
    name = "native"
    precisions = ("fp32",)

    @classmethod
    def check(cls) -> str:
        return f"{VERSION} for {load_library().name.upper()}"

    @classmethod
    def check_model(cls, model: Model) -> None:
        part = find_unsupported_part(model.spec) if model.card.task == "depth" else "no disparity"
        if part:
            raise BackendError(
                f"native runs only the zero family, and {model.name} has {part}. "
                "Choose another back end."
            )
        model.weights()

    def __init__(self, options: SessionOptions) -> None:
        model, library, (width, height) = options.model, load_library(), options.size
        self._margins_px = top, bottom, left, right = *padding_px(height), *padding_px(width)
        shape = top + height + bottom, left + width + right, 3
        self._views = {name: np.zeros(shape, np.uint8) for name in model.signature.inputs}
        module = Module(Program(library.lanes), model.weights())
        spec = model.spec.with_iterations(model.spec.stage_iterations(model.card.iterations))
        try:
            outputs = add_network(module, spec, *self._views.values())
            module.check_all_read()
        except WeightsMismatchError as cause:
            raise ModelError(
                f"The weights in {model.path} do not fit its architecture: {cause}. "
                "Use another checkpoint."
            ) from cause
        self._outputs = {
            name: tensor.pin()[None, top : top + height, 0, left : left + width, 0]
            for name, tensor in outputs.items()
        }
        # OpenCV knows a container's and taskset's limits.
        self._executor = Executor(plan_program(module.program), library, cv2.getNumberOfCPUs())

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        for name, view in self._views.items():
            cv2.copyMakeBorder(inputs[name][0], *self._margins_px, cv2.BORDER_REPLICATE, view)
        self._executor.run()
        return self._outputs

    def run_network(self, inputs: Mapping[str, Array]) -> None:
        self._executor.run()

    def layer_times(self, inputs: Mapping[str, Array], runs: int) -> list[LayerTime]:
        """Return each step's share of the frame time: its mean over the threads."""
        self.run(inputs)
        steps = self._executor.plan.steps
        seconds = np.zeros((runs, self._executor.threads, len(steps)))
        for each_run in seconds:
            self._executor.run(each_run)
        times_ms = 1000 * np.median(seconds.mean(1), axis=0)
        return [
            LayerTime(f"{step.scope}{number}", step.kernel, float(times_ms[number]))
            for number, step in enumerate(steps)
        ]

    def close(self) -> None:
        self._executor.close()
        del self._executor, self._views
