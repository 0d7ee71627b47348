"""Converting a graph to mixed FP16. It is done in the graph, as TensorRT 11 has no FP16 flag."""

import copy
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgestereo.export.dataflow import feature_nodes
from edgestereo.export.graphs import (
    Arrays,
    element_types,
    plain_for_tensorrt,
    plain_runner,
    replace_nodes,
)

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# A quarter of the largest FP16 number leaves room for scenes harsher than the samples.
_SAFE_MAGNITUDE = float(np.finfo(np.float16).max) / 4


def to_half(graph: onnx.ModelProto, samples: Iterable[Arrays]) -> onnx.ModelProto:
    """Return a copy with features in FP16. Geometry, and what nears overflow, stays FP32."""
    types = element_types(graph := plain_for_tensorrt(graph))
    inputs, quantised = {each.name for each in graph.graph.input}, _quantised_layers(graph)
    candidates = [
        node
        for node in feature_nodes(graph)
        if types[node.output[0]] == FLOAT
        and node.output[0] not in quantised
        and (node.op_type != "Cast" or node.input[0] in inputs)
    ]
    probed = {name for node in candidates for name in _float_tensors(node, types)}
    peaks = _peak_magnitudes(graph, probed, samples)
    half_nodes = {
        node.output[0]
        for node in candidates
        if all(peaks[name] < _SAFE_MAGNITUDE for name in _float_tensors(node, types))
    }
    inserter = _CastInserter(graph, types)
    for node in graph.graph.node:
        inserter.add(node, HALF if node.output[0] in half_nodes else FLOAT)
    replace_nodes(graph, inserter.nodes)
    return graph


def _quantised_layers(graph: onnx.ModelProto) -> set[str]:
    """Return the outputs of the nodes that TensorRT fuses into INT8 layers.

    Opset 17 types them as FP32, and a Cast between them would part them.
    """
    nodes = graph.graph.node
    tensors = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for operator in ("Conv", "Relu"):
        tensors |= {n.output[0] for n in nodes if n.op_type == operator and n.input[0] in tensors}
    return tensors


def _float_inputs(node: onnx.NodeProto, types: dict[str, int]) -> list[int]:
    """Return the indices of the inputs that take the node's float type. Resize's scales do not."""
    count = 1 if node.op_type == "Resize" else len(node.input)
    return [index for index in range(count) if types.get(node.input[index]) == FLOAT]


def _float_tensors(node: onnx.NodeProto, types: dict[str, int]) -> list[str]:
    return [*(node.input[index] for index in _float_inputs(node, types)), *node.output]


def _peak_magnitudes(
    graph: onnx.ModelProto, names: set[str], samples: Iterable[Arrays]
) -> dict[str, float]:
    weights = [each for each in graph.graph.initializer if each.name in names]
    peaks = {each.name: float(np.abs(numpy_helper.to_array(each)).max()) for each in weights}
    probed, nodes = copy.deepcopy(graph), []
    del probed.graph.output[:]
    for node in graph.graph.node:
        nodes.append(node)
        # Each tensor is reduced where it is made, so that its memory can be reused.
        for name in names.intersection(node.output):
            nodes.append(helper.make_node("Abs", [name], [f"{name}:abs"]))
            nodes.append(helper.make_node("ReduceMax", [f"{name}:abs"], [f"{name}:peak"]))
            probed.graph.output.append(helper.make_tensor_value_info(f"{name}:peak", FLOAT, None))
    replace_nodes(probed, nodes)
    run = plain_runner(probed)
    for inputs in samples:
        for probe, peak in run(inputs).items():
            name = probe.removesuffix(":peak")
            peaks[name] = max(peaks.get(name, 0), peak.item())
    return peaks


class _CastInserter:
    """Copies nodes in order, and casts each tensor at most once, where it is first needed."""

    def __init__(self, graph: onnx.ModelProto, types: dict[str, int]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._types = graph, types
        self._weights = {each.name: each for each in graph.graph.initializer}
        self._made_half: set[str] = set()
        self._converted: set[str] = set()

    def add(self, node: onnx.NodeProto, dtype: int) -> None:
        if node.op_type not in ("Shape", "ArgMax"):
            for index in _float_inputs(node, self._types):
                node.input[index] = self._cast(dtype, node.input[index])
        if dtype == HALF:
            self._made_half.update(node.output)
            if node.op_type == "Cast":
                (target,) = node.attribute
                target.i = HALF
        self.nodes.append(node)

    def _cast(self, dtype: int, name: str) -> str:
        if (name in self._made_half) == (dtype == HALF):
            return name
        converted = f"{name}_fp16" if dtype == HALF else f"{name}_fp32"
        if converted not in self._converted:
            self._converted.add(converted)
            if name in self._weights:
                values = numpy_helper.to_array(self._weights[name]).astype(np.float16)
                self._graph.graph.initializer.append(numpy_helper.from_array(values, converted))
            else:
                self.nodes.append(
                    helper.make_node("Cast", [name], [converted], converted, to=dtype)
                )
        return converted


def emulate_half(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Return an FP32 copy that rounds each tensor that this graph stores in FP16.

    ONNX Runtime on a CPU widens FP16 nodes and skips some of the rounding, which would hide
    part of the error, and overflow.
    """
    graph, types = copy.deepcopy(graph), element_types(graph)
    for weight in graph.graph.initializer:
        if weight.data_type == HALF:
            widened = numpy_helper.to_array(weight).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(widened, weight.name))
    nodes = []
    for node in graph.graph.node:
        nodes.append(node)
        for index, name in enumerate(list(node.output)):
            if types.get(name) == HALF:
                node.output[index] = f"{name}:wide"
                nodes.append(helper.make_node("Cast", [f"{name}:wide"], [f"{name}:half"], to=HALF))
                nodes.append(helper.make_node("Cast", [f"{name}:half"], [name], to=FLOAT))
                if node.op_type == "Cast":
                    next(each for each in node.attribute if each.name == "to").i = FLOAT
    replace_nodes(graph, nodes)
    return graph
