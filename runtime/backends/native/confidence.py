"""Kernel calls of the confidence heads. A `state` is a stage's GRU state, context and motion."""

from collections.abc import Sequence

import numpy as np

from edgestereo.formats.arrays import Array
from edgestereo.network.constants import EVIDENCE_HALF_LEVEL, WARP_EDGE_MARGIN_PX
from edgestereo.network.spec import EvidenceConfidenceSpec
from edgestereo.runtime.backends.native.convolutions import (
    RELU,
    Activation,
    Epilogue,
    Filters,
    pack_rows,
)
from edgestereo.runtime.backends.native.encoders import add_back, extend_pyramid
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import NO_TENSOR, Tensor, odd_lines, scratch
from edgestereo.runtime.backends.native.resample import to_planar

_CELL_PX = 4


def plain_confidence(module: Module, state: Sequence[Tensor], width: int, stride: int) -> Tensor:
    program = module.program
    features = (module / "layers.0").convolve(state, width, 1, RELU)
    logits = to_planar(program, (module / "layers.2").convolve([features], stride**2))
    output = program.planar(stride * logits.height, stride * logits.width, 1)
    program.add_rows("pixel_probabilities", logits.height, output, NO_TENSOR, logits)
    return output


def convolve_evidence(
    module: Module, views: tuple[Array, Array], disparity_px: Tensor, width: int
) -> Tensor:
    """Compute the photometric evidence, and apply `module`, the convolution that reads it."""
    program, rows, columns = module.program, *(side // _CELL_PX for side in views[0].shape[:2])
    pixels = program.planar(disparity_px.height, disparity_px.width, 2)
    cell_sums, output = program.planar(rows, columns, 2), program.blocked(rows, columns, width)
    settings = WARP_EDGE_MARGIN_PX, scratch(pixels.row_pixels)
    program.add_rows("warp_residual", rows, pixels, cell_sums, disparity_px, *views, *settings)
    weight = module.array("weight", width, 2, _CELL_PX, _CELL_PX)
    maps = (
        output,
        pixels,
        cell_sums.with_halo(),
        pack_rows(weight.reshape(width, -1), program.lanes),
    )
    line_floats = odd_lines(_CELL_PX * output.row_pixels)
    lines = scratch((2 * _CELL_PX + 1) * line_floats), line_floats
    program.add_rows("convolve_evidence", rows, *maps, EVIDENCE_HALF_LEVEL, *lines)
    return output


def evidence_confidence(
    module: Module,
    states: Sequence[Sequence[Tensor]],
    views: tuple[Array, Array],
    disparity_px: Tensor,
    spec: EvidenceConfidenceSpec,
) -> tuple[Tensor, Tensor]:
    """Return the confidence, and the probability of being too near."""
    program, (first, *others) = module.program, spec.surround
    start = (module / "surround.0.0").convolve(states[0], first.width, first.kernel, RELU)
    pyramid = extend_pyramid(module / "surround", {2 * _CELL_PX: start}, others, first_index=1)
    evidence = convolve_evidence(module / "from_evidence", views, disparity_px, spec.width)
    epilogue = Epilogue(Activation.RELU, evidence)
    pyramid[_CELL_PX] = (module / "from_state").convolve(states[-1], spec.width, 1, epilogue)
    merged = add_back(module / "add_back", pyramid, _CELL_PX)[_CELL_PX]
    features = (module / "mix").convolve([merged], spec.width, 3, RELU)

    def both_heads(width: int) -> Filters:
        heads = (
            (module / "correct").filters(_CELL_PX**2, width),
            (module / "too_near").filters(1, width),
        )
        return Filters(*map(np.concatenate, zip(*heads, strict=True)))

    logits = to_planar(program, module.convolve_with(both_heads, [features]))
    confidence, too_near = (
        program.planar(disparity_px.height, disparity_px.width, 1) for _ in range(2)
    )
    program.add_rows("pixel_probabilities", logits.height, confidence, too_near, logits)
    return confidence, too_near
