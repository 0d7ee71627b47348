"""Building an engine from a model, and checking its parity on the GPU."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx

from edgestereo.export.conversion import ExportOptions
from edgestereo.export.engine import BuildProgress, EngineHost, build_engine
from edgestereo.export.graphs import plain_for_tensorrt
from edgestereo.export.parity import Parity
from edgestereo.export.rewriting import check_against_source, convert
from edgestereo.formats.cache import CacheEntry
from edgestereo.models.base import Model
from edgestereo.models.card import ModelCard
from edgestereo.models.engine_card import EngineTarget, SizeRange
from edgestereo.models.signature import Shape

log = logging.getLogger(__name__)


def build_checked_engine(
    model: Model,
    options: ExportOptions,
    sizes: SizeRange,
    host: EngineHost,
    progress: BuildProgress | None = None,
) -> tuple[bytes, ModelCard, Parity]:
    """Return the plan, its card and its parity error. `options.size` is None for a size range."""
    graph, card, _ = convert(model, replace(options, for_gpu=True))
    log.info("Building a TensorRT engine for %s at %s. This can take minutes.", model.name, sizes)
    bounds = sizes.smallest, sizes.usual, sizes.largest
    profile = {name: list(map(x.shape_at, bounds)) for name, x in model.signature.inputs.items()}
    ranges = None if card.size else profile
    plan = build_plan(graph, host.find_target(), ranges, options.workspace_mb, progress)
    run, tolerance = partial(host.run_plan, plan), options.tolerance_px
    parity = check_against_source(
        run, model, card.precision, sizes.usual, tolerance, "The engine of "
    )
    return plan, card, parity


def build_plan(
    graph: onnx.ModelProto,
    target: EngineTarget,
    shape_ranges: Mapping[str, Sequence[Shape]] | None,
    workspace_mb: int | None,
    progress: BuildProgress | None,
) -> bytes:
    """Build a graph's plan, sharing TensorRT's timings with earlier builds."""
    timings = CacheEntry("timings", target)
    plan, timing_cache = build_engine(
        plain_for_tensorrt(graph).SerializeToString(),
        shape_ranges,
        workspace_mb=workspace_mb,
        timing_cache=timings.read() or b"",
        progress=progress,
    )
    timings.write(timing_cache)
    return plan
