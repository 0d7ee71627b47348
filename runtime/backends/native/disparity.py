"""Kernel calls that update the disparity in an iteration, and that upsample it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgestereo.network import constants
from edgestereo.network.constants import Offset, ring
from edgestereo.network.spec import GatedUpsamplerSpec, PropagationUpdateSpec
from edgestereo.runtime.backends.native.convolutions import RELU, Activation, Epilogue, Filters
from edgestereo.runtime.backends.native.cost_volume import CostVolume
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import NO_TENSOR, Argument, Program, Tensor, scratch
from edgestereo.runtime.backends.native.resample import to_blocked, to_planar

_MAX_WINDOWS = 3


class Observation(NamedTuple):
    """An iteration's cost look-ups and motion features, which come before the GRU."""

    motion: Tensor
    disparity_px: Tensor
    steps_px: Tensor
    scores: Tensor
    centre: int  # the channel of the score at the disparity itself


def _neighbour_steps(
    program: Program, disparity_px: Tensor, offsets: Sequence[Offset], full_step_px: float
) -> tuple[Tensor, Tensor]:
    """Return the differences to the neighbours' disparities: planar in px, and blocked in -1..1."""
    height, width = disparity_px.height, disparity_px.width
    steps_px, steps = (program.planar(height, width, len(offsets)) for _ in range(2))
    table = np.array(offsets, np.int32)
    reach = int(np.abs(table).max())
    settings = table, reach, float(full_step_px), scratch(steps.row_pixels + 2 * reach)
    program.add_rows(
        "neighbour_steps", height, steps_px, steps, disparity_px.with_halo(), *settings
    )
    return steps_px, to_blocked(program, steps)


def observe(
    module: Module,
    disparity_px: Tensor,
    volume: CostVolume,
    spec: PropagationUpdateSpec,
    stride: int,
) -> Observation:
    program, centre = module.program, volume.windows[0][1]
    offsets = [offset for distance in spec.distances for offset in ring(distance)]
    full_step_px = constants.UPDATE_STEP_REACH_CELLS * stride
    steps_px, steps = _neighbour_steps(program, disparity_px, offsets, full_step_px)
    taps = sum(2 * radius + 1 for _, radius in volume.windows) + len(offsets)
    scores = program.planar(steps.height, steps.width, taps)
    unused = [(NO_TENSOR, 0)] * (_MAX_WINDOWS - len(volume.windows))
    windows: list[Argument] = [each for window in volume.windows + unused for each in window]
    settings = float(volume.level_px), constants.BAND_EDGE_MARGIN
    program.add_rows("look_up", scores.height, scores, disparity_px, steps_px, *windows, *settings)

    def without_padding(width: int) -> Filters:
        """Fold in the weights of the input's padding channels, which copy the centre score."""
        stored = (module / "motion.0").filters(spec.width, width + -width % 4)
        weight = stored.weight[:, :width].copy()
        weight[:, centre] += stored.weight[:, width:].sum(1)
        return Filters(weight, stored.bias)

    motion = module.convolve_with(without_padding, [to_blocked(program, scores), steps], RELU)
    return Observation(motion, disparity_px, steps_px, scores, centre)


def advance(
    module: Module,
    observation: Observation,
    hidden: Tensor,
    spec: PropagationUpdateSpec,
    stride: int,
) -> Tensor:
    """Return the next disparity, from the GRU's new state."""
    program, (_, disparity_px, steps_px, scores, centre) = module.program, observation
    head = (module / "head").convolve([hidden], 1 + steps_px.channels, spec.head_kernel)
    output_px = program.planar(hidden.height, hidden.width, 1)
    maps = output_px, disparity_px, steps_px, scores, to_planar(program, head)
    settings = centre, constants.PICK_SCORE_SCALE, constants.PICK_MAX_LOGIT, stride / 2
    program.add_rows("pick_neighbour", hidden.height, *maps, *settings)
    return output_px


def upsample(
    module: Module,
    disparity_px: Tensor,
    state: Sequence[Tensor],
    spec: GatedUpsamplerSpec,
    factor: int,
) -> Tensor:
    """Upsample the disparity by `factor`. `state` is the GRU's hidden state and its context."""
    program, offsets = module.program, ring(1, spec.neighbours)
    # A wide kernel is not computed by rows, so it comes before the steps that fuse.
    if spec.kernel > 1:
        from_state = (module / "from_state").convolve(state, spec.width, spec.kernel)
    full_step_px = constants.UPSAMPLER_STEP_REACH_PX
    steps_px, steps = _neighbour_steps(program, disparity_px, offsets, full_step_px)
    if spec.kernel == 1:
        from_state = (module / "from_state").convolve(state, spec.width)
    epilogue = Epilogue(Activation.RELU, from_state)
    features = (module / "from_steps").convolve([steps], spec.width, 1, epilogue)
    logits = (module / "gates").convolve([features], spec.neighbours * factor**2)
    output_px = program.planar(factor * steps.height, factor * steps.width, 1)
    maps = output_px, disparity_px, steps_px, to_planar(program, logits)
    program.add_rows("upsample", steps.height, *maps, constants.UPSAMPLER_OWN_WEIGHT)
    return output_px
