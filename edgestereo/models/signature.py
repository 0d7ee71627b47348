"""A model's signature: the names, types and shapes of its input and output tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from edgestereo.formats.arrays import Size
from edgestereo.network.descriptor_spec import DescriptorSpec
from edgestereo.network.spec import ArchitectureSpec

OPSET = 17
Shape = tuple[int, ...]


class TensorSpec(NamedTuple):
    """A NumPy type name, and a shape whose sides are numbers, "height" or "width"."""

    dtype: str
    shape: tuple[int | str, ...]

    @property
    def size_axes(self) -> dict[int, str]:
        return {axis: side for axis, side in enumerate(self.shape) if isinstance(side, str)}

    def shape_at(self, size: Size) -> Shape:
        return tuple(getattr(size, side) if isinstance(side, str) else side for side in self.shape)


class Signature(NamedTuple):
    """A model's tensors by name, in the order of its graph."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]

    def input_shapes(self, size: Size) -> dict[str, Shape]:
        return {name: tensor.shape_at(size) for name, tensor in self.inputs.items()}

    def size_of(self, inputs: Mapping[str, Any]) -> Size:
        """Return the image size of a set of inputs, which may be host or device arrays."""
        name, tensor = next(iter(self.inputs.items()))
        return Size(**{side: inputs[name].shape[axis] for axis, side in tensor.size_axes.items()})


def signature_of(spec: ArchitectureSpec | DescriptorSpec) -> Signature:
    views = dict.fromkeys(("left", "right"), TensorSpec("uint8", (1, "height", "width", 3)))
    if isinstance(spec, DescriptorSpec):
        descriptor = TensorSpec("float32", (1, spec.parts * spec.part_length))
        return Signature(views, {"descriptor": descriptor})
    maps = dict.fromkeys(spec.output_names, TensorSpec("float32", (1, "height", "width")))
    return Signature(views, maps)
