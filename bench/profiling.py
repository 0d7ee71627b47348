"""A network's time by stage and by operator, and the size of its graph."""

import math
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
# A layer's stage is given by the first of these that its name contains.
_STAGES = {
    "/features/": "features",
    "/context/": "context",
    "/aggregator/": "aggregation",
    "/matcher/": "correlation",
    "/upsampler/": "upsampling",
    "/confidence/": "confidence",
    "/stages.0/": "first iterations",
    "/stages.1/": "fine iterations",
}


def _stage_of(layer: LayerTime) -> str:
    if layer.operator.startswith("Reorder"):
        return "changes of layout"
    found = (stage for scope, stage in _STAGES.items() if scope in layer.name)
    return next(found, "input, output and unnamed")


def graph_size(graph: onnx.ModelProto) -> tuple[int, float]:
    """Return a fixed-size graph's node count, and the megabytes of its intermediate tensors."""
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
        stage_ms=_totals_ms(layers, _stage_of),
        operator_ms=_totals_ms(layers, lambda layer: layer.operator),
    )
