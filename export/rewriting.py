"""A model's graph at another precision or size, compared with its source before it is used."""

import copy
import logging
from typing import NamedTuple

import onnx

from edgestereo.errors import InputError
from edgestereo.export.conversion import ExportOptions, check_precision, check_size_fits
from edgestereo.export.graphs import Runner, check_graph, fix_size, plain_runner
from edgestereo.export.half import emulate_half, to_half
from edgestereo.export.int8 import to_int8
from edgestereo.export.parity import AnyGap, measure_gap
from edgestereo.export.samples import (
    CALIBRATION_SIZE,
    PARITY_SIZE,
    calibration_samples,
    parity_samples,
)
from edgestereo.formats.cache import CacheEntry
from edgestereo.models.base import Model
from edgestereo.models.card import GraphPrecision, ModelCard
from edgestereo.models.torch_models import TorchModel

log = logging.getLogger(__name__)

_OVERFLOW_PAIRS, _INT8_PAIRS, _PARITY_PAIRS = 3, 16, 2


class Converted(NamedTuple):
    graph: onnx.ModelProto
    card: ModelCard
    gap: AnyGap


def reference_runner(model: Model) -> Runner:
    """The model as it was given: PyTorch for a checkpoint, else its own graph."""
    if isinstance(model, TorchModel):
        return model.module().run
    return plain_runner(emulate_half(model.graph()))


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


def checked_trace(model: TorchModel) -> onnx.ModelProto:
    """Traced and compared with PyTorch once, and cached."""
    module = model.module()

    def make() -> bytes:
        samples = parity_samples(model.card.size or PARITY_SIZE, 1, model.card.task)
        gap = measure_gap(plain_runner(model.traced), module.run, samples)
        gap.check(model.tolerance("fp32"), f"The ONNX graph of {model.name}")
        return bytes(model.traced.SerializeToString())

    return onnx.load_model_from_string(CacheEntry("graphs", model.digest).get(make))


def cached_conversion(model: Model, precision: GraphPrecision) -> bytes:
    return CacheEntry("graphs", model.digest, precision).get(
        lambda: bytes(convert(model, ExportOptions(precision)).graph.SerializeToString())
    )
