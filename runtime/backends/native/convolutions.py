"""Packing weights for the convolution kernels, and adding their steps to a program."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edgestereo.formats.arrays import Array
from edgestereo.runtime.backends.native.program import (
    GROUP,
    NO_TENSOR,
    ROW_PIXELS,
    Argument,
    Program,
    Tensor,
    aligned_zeros,
    divide_up,
    odd_lines,
    round_up,
    scratch,
)

_MAX_INPUTS = 3
_TILE, _POINTS = 4, 36
# G of F(4x4, 3x3), in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
# G along both axes: from a kernel's 9 taps to its 36 points.
WINOGRAD_POINTS_FROM_TAPS = np.kron(_G, _G).astype(np.float32)


class Activation(IntEnum):
    """What a convolution applies before it stores a result. csrc/epilogue.h has the formulas."""

    NONE = 0
    RELU = 1
    TANH = 2
    RESIDUAL = 3
    GRU_GATES = 4
    GRU_STATE = 5


class Epilogue(NamedTuple):
    activation: Activation = Activation.NONE
    addend: Tensor = NO_TENSOR  # added before the activation
    state: Tensor = NO_TENSOR
    gate: Tensor = NO_TENSOR


LINEAR, RELU = Epilogue(), Epilogue(Activation.RELU)


class Filters(NamedTuple):
    """A convolution's parameters, as PyTorch has them."""

    weight: Array  # (output channels, input channels, kernel, kernel)
    bias: Array


def pad_channels(values: Array, axis: int, lanes: int) -> Array:
    """Pad an axis with zeros to a whole number of vectors."""
    shape = list(values.shape)
    shape[axis] = round_up(shape[axis], lanes) - shape[axis]
    return np.concatenate([values, np.zeros(shape, values.dtype)], axis) if shape[axis] else values


def pack_rows(matrices: Array, lanes: int) -> Array:
    """Pack (..., output channels, depth) as (..., output block, depth, lanes), for `multiply`."""
    padded = pad_channels(matrices, -2, lanes)
    blocks = padded.reshape(*matrices.shape[:-2], -1, lanes, matrices.shape[-1]).swapaxes(-1, -2)
    packed = aligned_zeros(blocks.shape)
    packed[...] = blocks
    return packed


class Convolution:
    """A convolution with `kernel // 2` zeros of padding. Its weights are packed once.

    `input_channels` has a count for each input. They are read as if concatenated, with no copy.
    """

    def __init__(
        self, program: Program, filters: Filters, input_channels: Sequence[int], stride: int = 1
    ) -> None:
        self._program, self._stride, lanes = program, stride, program.lanes
        self._channels, _, self._kernel, _ = filters.weight.shape
        self._bias = pack_rows(filters.bias[:, None], lanes)
        parts = np.split(filters.weight, np.cumsum(input_channels[:-1], dtype=int), axis=1)
        weight = np.concatenate([pad_channels(part, 1, lanes) for part in parts], 1)
        self._depth = weight.shape[1]
        if (self._kernel, stride) == (3, 1):
            # einsum, because a matrix product would leave BLAS threads spinning.
            taps = np.ascontiguousarray(weight.reshape(*weight.shape[:2], 9).transpose(2, 0, 1))
            matrices = np.einsum("pk,koi->poi", WINOGRAD_POINTS_FROM_TAPS, taps)
        else:
            matrices = weight.transpose(0, 2, 3, 1).reshape(self._channels, -1)
        self._weights = pack_rows(matrices, lanes)

    def __call__(self, inputs: Sequence[Tensor], epilogue: Epilogue = LINEAR) -> Tensor:
        program, kernel, stride = self._program, self._kernel, self._stride
        output = _strided_output(program, inputs[0], self._channels, stride)
        sums = output.planes * program.lanes
        arguments = [
            *_epilogue_arguments(output, self._bias, epilogue),
            *(each.with_halo() if kernel > 1 else each for each in inputs),
            *[NO_TENSOR] * (_MAX_INPUTS - len(inputs)),
            self._weights,
        ]
        if (kernel, stride) == (1, 1):
            arguments.append(scratch(sums * ROW_PIXELS))
            program.add_rows("convolve_pointwise", output.height, *arguments)
        elif (kernel, stride) == (3, 1):
            for channels in (self._depth, sums):
                point_floats = odd_lines(channels * GROUP)
                arguments += [scratch(_POINTS * point_floats), point_floats // program.lanes]
            tiles = divide_up(output.height, _TILE) * divide_up(output.width, _TILE)
            program.add_tasks("convolve_winograd", divide_up(tiles, GROUP), *arguments)
        else:
            patches = scratch(kernel**2 * self._depth * GROUP)
            arguments += [kernel, stride, patches, scratch(sums * GROUP)]
            program.add_rows("convolve_direct", output.height, *arguments)
        return output


def convolve_depthwise(
    program: Program, source: Tensor, filters: Filters, stride: int, epilogue: Epilogue = LINEAR
) -> Tensor:
    output = _strided_output(program, source, source.channels, stride)
    weights = pack_rows(filters.weight.reshape(source.channels, -1), program.lanes)
    finish = _epilogue_arguments(output, pack_rows(filters.bias[:, None], program.lanes), epilogue)
    shape = filters.weight.shape[-1], stride
    program.add_rows(
        "convolve_depthwise", output.height, *finish, source.with_halo(), weights, *shape
    )
    return output


def _strided_output(program: Program, source: Tensor, channels: int, stride: int) -> Tensor:
    height, width = divide_up(source.height, stride), divide_up(source.width, stride)
    return program.blocked(height, width, channels)


def _epilogue_arguments(output: Tensor, bias: Array, epilogue: Epilogue) -> list[Argument]:
    return [output, epilogue.addend, epilogue.state, epilogue.gate, bias, int(epilogue.activation)]
