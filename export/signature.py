"""The tensors that every exported graph takes."""

from edgestereo.formats.arrays import Size

OPSET = 17
INPUT_NAMES = ("left", "right")
SIZE_AXES = {1: "height", 2: "width"}


def input_shape(size: Size) -> tuple[int, int, int, int]:
    return (1, size.height, size.width, 3)
