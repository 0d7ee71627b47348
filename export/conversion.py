"""A model's graph at another precision or size, compared with its source before it is used."""

import copy
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx

from edgestereo.errors import InputError, ModelError
from edgestereo.export.graphs import Runner, check_graph, fix_size, plain_runner
from edgestereo.export.half import emulate_half, to_half
from edgestereo.export.int8 import to_int8
from edgestereo.export.models import EngineModel, Model
from edgestereo.export.parity import AnyGap, measure_gap
from edgestereo.export.samples import (
    CALIBRATION_SIZE,
    PARITY_SIZE,
    calibration_samples,
    parity_samples,
)
from edgestereo.export.torch_models import TorchModel
from edgestereo.formats.arrays import Size
from edgestereo.formats.cache import CacheEntry
from edgestereo.formats.card import GraphPrecision, ModelCard
from edgestereo.network.padding import check_network_size

log = logging.getLogger(__name__)

_OVERFLOW_PAIRS, _INT8_PAIRS, _PARITY_PAIRS = 3, 16, 2


@dataclass(frozen=True)
class ExportOptions:
    precision: GraphPrecision | None = None  # None keeps the model's own
    size: Size | None = None
    calibration_pairs: Path | None = None
    tolerance_px: float | None = None


class Converted(NamedTuple):
    graph: onnx.ModelProto
    card: ModelCard
    gap: AnyGap


def reference_runner(model: Model) -> Runner:
    """The model as it was given: PyTorch for a checkpoint, else its own graph."""
    if isinstance(model, TorchModel):
        return model.module().run
    return plain_runner(emulate_half(model.graph()))


def check_precision(model: Model, precision: str) -> None:
    convertible = model.card.precision == "fp32" and not isinstance(model, EngineModel)
    if not convertible and precision != model.card.precision:
        raise ModelError(
            f"{model.path} is already {model.card.precision}. For {precision}, "
            "give the FP32 model or the checkpoint."
        )


def check_size_fits(model: Model, size: Size) -> None:
    check_network_size(size)
    if (sizes := model.sizes) and not sizes.holds(size):
        raise ModelError(f"{model.path} runs at {sizes}, not {size}. Export it for that size.")
    model.check_memory(size)


def convert(model: Model, options: ExportOptions) -> Converted:
    precision, size = options.precision or model.card.precision, options.size or model.card.size
    check_precision(model, precision)
    if options.calibration_pairs and precision == model.card.precision:
        raise InputError("Calibration pairs serve a change to int8 or fp16. Give --precision too.")
    if size:
        check_size_fits(model, size)
    graph = model.traced if isinstance(model, TorchModel) else model.graph()
    check_graph(graph, model.name)
    if precision != model.card.precision:
        log.info("Converting %s to %s", model.name, precision)
        rewrite, count = (
            (to_half, _OVERFLOW_PAIRS) if precision == "fp16" else (to_int8, _INT8_PAIRS)
        )
        cut = model.card.size or CALIBRATION_SIZE
        graph = rewrite(graph, calibration_samples(cut, count, options.calibration_pairs))
    graph = fix_size(graph, size) if size != model.card.size and size else copy.deepcopy(graph)
    check_graph(graph, f"{model.name} in {precision}")
    samples = parity_samples(size or PARITY_SIZE, _PARITY_PAIRS, model.card.task)
    gap = measure_gap(plain_runner(emulate_half(graph)), reference_runner(model), samples)
    gap.check(options.tolerance_px or model.tolerance(precision), f"{model.name} in {precision}")
    return Converted(
        graph, model.card.model_copy(update={"precision": precision, "size": size}), gap
    )


def graph_at(model: Model, precision: GraphPrecision) -> bytes:
    """The serialised graph that a back end loads. A conversion is made once, and cached."""
    if precision == model.card.precision:
        return bytes(model.graph().SerializeToString())
    return CacheEntry("graphs", model.digest, precision).get(
        lambda: bytes(convert(model, ExportOptions(precision)).graph.SerializeToString())
    )
