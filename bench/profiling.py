"""Where a frame's time goes, and how large its graph is."""

import math
import re
from collections import defaultdict
from collections.abc import Callable

import onnx

from edgestereo.bench.records import Profile
from edgestereo.export.conversion import load_graph
from edgestereo.export.graphs import Arrays, fix_size
from edgestereo.models.base import EngineModel
from edgestereo.runtime.backends.base import LayerTime
from edgestereo.runtime.session import Session

_RUNS = 10
# The first pattern that a layer's name holds gives its stage.
_STAGES = {
    r"/features/": "features",
    r"/context/": "context",
    r"/aggregator/": "aggregation",
    r"/matcher/": "correlation",
    r"/upsampler/": "upsampling",
    r"/confidence/": "confidence",
    r"/stages\.0/": "first iterations",
    r"/stages\.1/": "fine iterations",
}


def stage_of(layer: LayerTime) -> str:
    if layer.operator.startswith("Reorder"):
        return "changes of layout"
    found = (stage for pattern, stage in _STAGES.items() if re.search(pattern, layer.name))
    return next(found, "input, output and unnamed")


def graph_size(graph: onnx.ModelProto) -> tuple[int, float]:
    """The nodes of a graph of one size, and the megabytes that they write."""
    body = onnx.shape_inference.infer_shapes(graph, data_prop=True).graph
    written = 0
    for value in body.value_info:
        tensor = value.type.tensor_type
        element_bytes = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
        written += element_bytes * math.prod(side.dim_value for side in tensor.shape.dim)
    return len(body.node), round(written / 1e6, 1)


def _totals_ms(layers: list[LayerTime], group_of: Callable[[LayerTime], str]) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for layer in layers:
        totals[group_of(layer)] += layer.milliseconds
    return {name: round(ms, 3) for name, ms in sorted(totals.items(), key=lambda item: -item[1])}


def profile_session(session: Session, inputs: Arrays) -> Profile:
    layers, model = session.layer_times(inputs, _RUNS), session.model
    nodes = megabytes = None
    if session.backend.name != "native" and not isinstance(model, EngineModel):
        precision = "fp32" if session.precision == "bf16" else session.precision
        graph = load_graph(model, precision)
        nodes, megabytes = graph_size(fix_size(graph, model.signature.size_of(inputs)))
    return Profile(
        nodes=nodes,
        intermediate_mb=megabytes,
        stage_ms=_totals_ms(layers, stage_of),
        operator_ms=_totals_ms(layers, lambda layer: layer.operator),
    )
