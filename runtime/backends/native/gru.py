"""Kernel calls of the convolutional GRU."""

import numpy as np

from edgestereo.network.spec import GruLevelSpec
from edgestereo.runtime.backends.native.convolutions import (
    Activation,
    Epilogue,
    Filters,
    convolve_depthwise,
)
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import Program, Tensor


class ConvGru:
    """One level. `hidden` is its state after the steps that have been added so far."""

    def __init__(self, module: Module, spec: GruLevelSpec, context: Tensor) -> None:
        self._module, self._spec, width = module, spec, spec.width
        self.hidden = (module / "first_state").convolve(
            [context], width, 1, Epilogue(Activation.TANH)
        )
        self._gate_biases = module.convolve_stacked(["biases.0", "biases.1"], [context], width)
        self._candidate_bias = (module / "biases.2").convolve([context], width)

    def update(self, inputs: list[Tensor]) -> None:
        module, spec, hidden = self._module, self._spec, self.hidden
        gating = Epilogue(Activation.GRU_GATES, self._gate_biases, hidden)
        gates = module.convolve_stacked(
            ["update", "reset"], [hidden, *inputs], spec.width, spec.gate_kernel, gating
        )
        update, reset_hidden = gates.split(2, spec.width)
        blending = Epilogue(Activation.GRU_STATE, self._candidate_bias, hidden, update)
        self.hidden = (module / "candidate").convolve(
            [reset_hidden, *inputs], spec.width, spec.candidate_kernel, blending
        )


def pool(program: Program, hidden: Tensor) -> Tensor:
    """Downsample a level's state for the next coarser one: a zero-padded 3x3 mean at stride 2."""
    mean = np.full((hidden.channels, 1, 3, 3), 1 / 9, np.float32)
    return convolve_depthwise(program, hidden, Filters(mean, np.zeros(hidden.channels)), stride=2)
