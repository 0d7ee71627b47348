"""A network's weights by their PyTorch names, and the convolutions that they make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgestereo.formats.arrays import Array
from edgestereo.runtime.backends.native.convolutions import (
    LINEAR,
    Convolution,
    Epilogue,
    Filters,
    pad_channels,
)
from edgestereo.runtime.backends.native.program import Program, Tensor


class WeightsMismatchError(Exception):
    """A weight is missing or unused, or has another shape than the architecture gives it."""


@dataclass(frozen=True)
class Module:
    """The weights under one PyTorch module, with batch norms folded, and the program to extend.

    Every weight is asked for with its shape, since the kernels trust the shapes that they get.
    """

    program: Program
    weights: Mapping[str, Array]
    prefix: str = ""
    names_read: set[str] = field(default_factory=set)
    # Both views, and all iterations, share one packed copy.
    _packed: dict[str, Convolution] = field(default_factory=dict)

    def __truediv__(self, name: str | int) -> "Module":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def array(self, name: str, *shape: int) -> Array:
        found = self.weights.get(self.prefix + name)
        if found is None or found.shape != shape:
            raise WeightsMismatchError(f"{self.prefix}{name} should have the shape {shape}")
        self.names_read.add(self.prefix + name)
        return found

    def check_all_read(self) -> None:
        if unused := self.weights.keys() - self.names_read:
            raise WeightsMismatchError(f"{min(unused)} belongs to no layer")

    def filters(self, channels: int, input_channels: int, kernel: int = 1) -> Filters:
        weight = self.array("weight", channels, input_channels, kernel, kernel)
        return Filters(weight, self.array("bias", channels))

    def convolve(
        self,
        inputs: Sequence[Tensor],
        channels: int,
        kernel: int = 1,
        epilogue: Epilogue = LINEAR,
        *,
        stride: int = 1,
    ) -> Tensor:
        """Apply this module as an `nn.Conv2d` to the concatenated inputs."""
        return self.convolve_with(
            lambda width: self.filters(channels, width, kernel), inputs, epilogue, stride=stride
        )

    def convolve_with(
        self,
        make_filters: Callable[[int], Filters],
        inputs: Sequence[Tensor],
        epilogue: Epilogue = LINEAR,
        *,
        stride: int = 1,
    ) -> Tensor:
        """Convolve with `make_filters(input channels)`, which is called once for this module."""
        if self.prefix not in self._packed:
            widths = [each.channels for each in inputs]
            filters = make_filters(sum(widths))
            self._packed[self.prefix] = Convolution(self.program, filters, widths, stride)
        return self._packed[self.prefix](inputs, epilogue)

    def convolve_stacked(
        self,
        names: Sequence[str],
        inputs: Sequence[Tensor],
        channels: int,
        kernel: int = 1,
        epilogue: Epilogue = LINEAR,
    ) -> Tensor:
        """Apply several convolutions to the same inputs as one. Each output starts a new block."""

        def stacked(width: int) -> Filters:
            each = [(self / name).filters(channels, width, kernel) for name in names]
            weight, bias = (
                np.concatenate([pad_channels(part, 0, self.program.lanes) for part in parts])
                for parts in zip(*each, strict=True)
            )
            return Filters(weight, bias)

        return (self / "+".join(names)).convolve_with(stacked, inputs, epilogue)
