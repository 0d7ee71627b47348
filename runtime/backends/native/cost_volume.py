"""The steps of network/band.py and network/aggregation.py."""

from typing import NamedTuple

import numpy as np

from edgestereo.network.constants import FEATURE_NORM_EPSILON
from edgestereo.network.spec import BandSpec
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import (
    GROUP,
    Program,
    Tensor,
    odd_lines,
    round_up,
    scratch,
)
from edgestereo.runtime.backends.native.resample import halve, to_blocked, to_planar


class CostVolume(NamedTuple):
    """Planar bands, each with the radius of the window that a look-up reads from it."""

    windows: list[tuple[Tensor, int]]
    level_px: int


def correlate(program: Program, left: Tensor, right: Tensor, top: int) -> Tensor:
    """Blocked features -> the planar band of cosines, for disparities of `top` to -1 cells."""
    band = program.planar(left.height, left.width, top + 2)
    # The kernel takes levels in tens, so it reads a little past the last.
    line_floats = odd_lines(band.row_pixels + band.channels + 10)
    views = to_planar(program, left), to_planar(program, right)
    lines = scratch(2 * left.channels * line_floats), line_floats
    program.add_rows("correlate", band.height, band, *views, FEATURE_NORM_EPSILON, *lines)
    return band


def attend(module: Module, values: Tensor, context: Tensor, width: int, *, columns: bool) -> Tensor:
    """LineAttention along the rows or the columns of a blocked band."""
    program, lanes = module.program, module.program.lanes
    queries, keys = module.convolve_stacked(["query", "key"], [context], width).split(2, width)
    output = program.blocked(values.height, values.width, values.channels)
    cells = round_up(values.height if columns else values.width, lanes)
    arguments = (
        *(output, values, queries, keys, int(columns)),
        float(np.exp(module.array("log_penalty_per_cell"))),
        scratch(cells * keys.planes * lanes),
        scratch(cells * values.planes * lanes),
        scratch(GROUP * max(keys.planes, values.planes) * lanes),
        scratch(GROUP * cells),
    )
    if columns:
        program.add_tasks("attend", values.width, *arguments)
    else:
        program.add_rows("attend", values.height, *arguments)
    return output


def aggregate(module: Module, raw: Tensor, context: Tensor, attention_width: int) -> Tensor:
    program = module.program
    by_row = attend(
        module / "rows", to_blocked(program, raw), context, attention_width, columns=False
    )
    by_column = attend(module / "columns", by_row, context, attention_width, columns=True)
    logits = (module / "shares").convolve([context], 4)
    inputs = [to_planar(program, each) for each in (by_row, by_column, logits)]
    output = program.planar(raw.height, raw.width, raw.channels)
    scratches = scratch(raw.row_pixels + 2 * program.lanes), scratch(4 * raw.row_pixels)
    program.add_rows("mix_bands", raw.height, output, raw.with_halo(), *inputs, *scratches)
    return output


def mark_occlusion(program: Program, band: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """The band plus `weight` times its occlusion cue, and that cue."""
    mixed, cue = (program.planar(band.height, band.width, band.channels) for _ in range(2))
    best = scratch(band.row_pixels + band.channels // 2)
    program.add_rows("mark_occlusion", band.height, mixed, cue, band, weight, best)
    return mixed, cue


def match(
    module: Module, left: Tensor, right: Tensor, context: Tensor, spec: BandSpec, stride: int
) -> tuple[Tensor, dict[int, CostVolume]]:
    """BandCostVolume: the first disparity, at twice the features' stride, and the volumes."""
    program = module.program
    fine = correlate(program, left, right, spec.max_disparity_px // stride)
    raw = halve(program, fine)
    with program.scope("aggregator"):
        aggregated = aggregate(module / "aggregator", raw, context, spec.attention_width)
    mixed, cue = mark_occlusion(program, aggregated, float(module.array("occlusion_weight")))
    start_px = program.planar(raw.height, raw.width, 1)
    logit_scale = float(np.exp(module.array("log_scales", 2)[0]))
    program.add_rows("best_match", raw.height, start_px, mixed, logit_scale, float(stride))
    coarse = [(mixed, spec.mixed_radius), (raw, spec.raw_radius), (cue, spec.occlusion_radius)]
    return start_px, {
        2 * stride: CostVolume(coarse, stride),
        stride: CostVolume([(fine, spec.fine_radius)], stride),
    }
