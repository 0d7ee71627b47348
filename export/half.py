"""Mixed FP16 written into the graph, since TensorRT 11 has no flag for it."""

import copy
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgestereo.export.dataflow import feature_nodes
from edgestereo.export.graphs import Arrays, element_types, plain_runner, replace_nodes
from edgestereo.models.signature import STEREO_INPUTS

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# A quarter of the largest FP16 number leaves room for scenes harsher than the samples.
_SAFE_MAGNITUDE = float(np.finfo(np.float16).max) / 4


def to_half(graph: onnx.ModelProto, samples: Iterable[Arrays]) -> onnx.ModelProto:
    """Features go to FP16. Geometry, and whatever comes near overflow on `samples`, stays FP32."""
    graph, types = copy.deepcopy(graph), element_types(graph)
    candidates = [
        node
        for node in feature_nodes(graph)
        if types[node.output[0]] == FLOAT
        and (node.op_type != "Cast" or node.input[0] in STEREO_INPUTS)
    ]
    touched = {name for node in candidates for name in _data_of(node, types)}
    peaks = peak_magnitudes(graph, touched, samples)
    halved = {
        node.output[0]
        for node in candidates
        if all(peaks[name] < _SAFE_MAGNITUDE for name in _data_of(node, types))
    }
    rewrite = _Rewrite(graph, types)
    for node in graph.graph.node:
        rewrite.add(node, HALF if node.output[0] in halved else FLOAT)
    replace_nodes(graph, rewrite.nodes)
    return graph


def _data_inputs(node: onnx.NodeProto, types: dict[str, int]) -> list[int]:
    """The places of the inputs that take the node's float type. Resize's scales never do."""
    count = 1 if node.op_type == "Resize" else len(node.input)
    return [place for place in range(count) if types.get(node.input[place]) == FLOAT]


def _data_of(node: onnx.NodeProto, types: dict[str, int]) -> list[str]:
    return [*(node.input[place] for place in _data_inputs(node, types)), *node.output]


def peak_magnitudes(
    graph: onnx.ModelProto, names: set[str], samples: Iterable[Arrays]
) -> dict[str, float]:
    weights = [each for each in graph.graph.initializer if each.name in names]
    peaks = {each.name: float(np.abs(numpy_helper.to_array(each)).max()) for each in weights}
    probed, nodes = copy.deepcopy(graph), []
    del probed.graph.output[:]
    for node in graph.graph.node:
        nodes.append(node)
        # Reduced at once, no tensor outlives its use.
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


class _Rewrite:
    """Copies nodes in order, and casts each tensor at most once, where it is first needed."""

    def __init__(self, graph: onnx.ModelProto, types: dict[str, int]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._types = graph, types
        self._weights = {each.name: each for each in graph.graph.initializer}
        self._made_half: set[str] = set()
        self._converted: set[str] = set()

    def add(self, node: onnx.NodeProto, wanted: int) -> None:
        if node.op_type not in ("Shape", "ArgMax"):
            for place in _data_inputs(node, self._types):
                node.input[place] = self._as(wanted, node.input[place])
        if wanted == HALF:
            self._made_half.update(node.output)
            if node.op_type == "Cast":
                (target,) = node.attribute
                target.i = HALF
        self.nodes.append(node)

    def _as(self, wanted: int, name: str) -> str:
        if (name in self._made_half) == (wanted == HALF):
            return name
        converted = f"{name}_fp16" if wanted == HALF else f"{name}_fp32"
        if converted not in self._converted:
            self._converted.add(converted)
            if name in self._weights:
                values = numpy_helper.to_array(self._weights[name]).astype(np.float16)
                self._graph.graph.initializer.append(numpy_helper.from_array(values, converted))
            else:
                self.nodes.append(
                    helper.make_node("Cast", [name], [converted], converted, to=wanted)
                )
        return converted


def emulate_half(graph: onnx.ModelProto) -> onnx.ModelProto:
    """An FP32 graph that rounds wherever this one stores FP16, as a GPU would.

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
        for place, name in enumerate(list(node.output)):
            if types.get(name) == HALF:
                node.output[place] = f"{name}:wide"
                nodes.append(helper.make_node("Cast", [f"{name}:wide"], [f"{name}:half"], to=HALF))
                nodes.append(helper.make_node("Cast", [f"{name}:half"], [name], to=FLOAT))
                if node.op_type == "Cast":
                    next(each for each in node.attribute if each.name == "to").i = FLOAT
    replace_nodes(graph, nodes)
    return graph
