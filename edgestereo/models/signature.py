"""A model's signature: the names, types and shapes of the tensors that it takes and gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from edgestereo.formats.arrays import Size

OPSET = 17
# The axes that follow the image size, in every tensor that has them, and their names in a graph.
SIZE_AXES = {1: "height", 2: "width"}


class TensorSpec(NamedTuple):
    """A NumPy type name, and a shape whose sides are numbers, "height" or "width"."""

    dtype: str
    shape: tuple[int | str, ...]

    def shape_at(self, size: Size) -> tuple[int, ...]:
        return tuple(getattr(size, side) if isinstance(side, str) else side for side in self.shape)


class Signature(NamedTuple):
    """A model's tensors by name, in the order of its graph."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]

    def input_shapes(self, size: Size) -> dict[str, tuple[int, ...]]:
        return {name: tensor.shape_at(size) for name, tensor in self.inputs.items()}

    def size_of(self, inputs: Mapping[str, Any]) -> Size:
        """Return the image size of a set of inputs, which may be host or device arrays."""
        shape = inputs[next(iter(self.inputs))].shape
        return Size(**{name: shape[axis] for axis, name in SIZE_AXES.items()})


STEREO_INPUTS = dict.fromkeys(("left", "right"), TensorSpec("uint8", (1, "height", "width", 3)))
MAP = TensorSpec("float32", (1, "height", "width"))
