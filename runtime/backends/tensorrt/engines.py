"""Engines that were built and then checked on this GPU, and the cache that keeps them."""

import logging
from typing import NamedTuple

from edgestereo.errors import ModelError
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.engine import BuildProgress, build_engine, import_tensorrt
from edgestereo.export.parity import AnyGap, measure_gap
from edgestereo.export.rewriting import convert, reference_runner
from edgestereo.export.samples import parity_samples
from edgestereo.formats.arrays import Size
from edgestereo.formats.cache import CacheEntry
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.card import ModelCard
from edgestereo.models.engine_card import EngineTarget, SizeRange
from edgestereo.runtime.backends.base import SessionOptions
from edgestereo.runtime.backends.tensorrt.loaded_engine import LoadedEngine, PlanRefusedError
from edgestereo.runtime.gpu import require_gpu

log = logging.getLogger(__name__)

_PARITY_PAIRS = 2


class CheckedEngine(NamedTuple):
    plan: bytes
    card: ModelCard
    gap: AnyGap


def this_target() -> EngineTarget:
    gpu, version = require_gpu(), import_tensorrt().__version__
    return EngineTarget(gpu=gpu.name, compute_capability=gpu.compute_capability, tensorrt=version)


def make_engine(
    model: Model,
    options: ExportOptions,
    sizes: SizeRange,
    *,
    workspace_mb: int | None = None,
    progress: BuildProgress | None = None,
) -> CheckedEngine:
    """`options.size` is set for an engine of one size, and None for a range."""
    graph, card, _ = convert(model, options)
    log.info("Building a TensorRT engine for %s at %s. This can take minutes.", model.name, sizes)
    timings = CacheEntry("timings", this_target())
    built = build_engine(
        graph.SerializeToString(),
        None if card.size else sizes,
        workspace_mb=workspace_mb,
        timing_cache=timings.read() or b"",
        progress=progress,
    )
    timings.write(built.timing_cache)
    try:
        engine = LoadedEngine(built.plan, sizes.usual)
    except PlanRefusedError as cause:
        raise ModelError(
            f"TensorRT cannot load the engine that it built: {cause}. Free GPU memory, and retry."
        ) from cause
    try:
        samples = parity_samples(sizes.usual, _PARITY_PAIRS, model.card.task)
        gap = measure_gap(engine.run, reference_runner(model), samples)
    finally:
        engine.close()
    tolerance_px = options.tolerance_px or model.tolerance(card.precision)
    gap.check(tolerance_px, f"The {card.precision} engine of {model.name}")
    return CheckedEngine(built.plan, card, gap)


def open_cached_engine(options: SessionOptions) -> LoadedEngine:
    def make() -> bytes:
        wanted = ExportOptions(options.graph_precision, options.size)
        return make_engine(
            options.model, wanted, SizeRange.only(options.size), progress=options.progress
        ).plan

    entry = CacheEntry(
        "engines", options.model.digest, options.precision, options.size, this_target()
    )
    plan = entry.get(make)
    try:
        return LoadedEngine(plan, options.size)
    except PlanRefusedError as cause:
        log.warning("Rebuilding a cached engine that TensorRT refuses: %s", str(cause))
        return LoadedEngine(entry.get(make, stale=plan), options.size)


def check_engine_target(model: EngineModel) -> None:
    built, here = model.engine_card.target, this_target()
    if (built.compute_capability, built.tensorrt) != (here.compute_capability, here.tensorrt):
        raise ModelError(
            f"{model.path} was built for {built}, but this is {here}. An engine runs only where "
            "both match: copy the ONNX file here, and export the engine from that."
        )
    if built.gpu != here.gpu:
        log.warning("%s was tuned for a %s. One built here may be faster.", model.path, built.gpu)


def open_users_engine(model: EngineModel, size: Size) -> LoadedEngine:
    try:
        return LoadedEngine(model.plan, size)
    except PlanRefusedError as cause:
        raise ModelError(
            f"TensorRT cannot load {model.path}: {cause}. Export it again on this machine."
        ) from cause
