"""Which nodes of a stereo graph work on features, and which on geometry.

Features tolerate 16 bits. Disparity and coordinates do not: FP16 steps by 0.125 px from 128 px.
"""

import onnx

_LEARNED = {"Conv", "MatMul"}
_READS_AT_POSITIONS = {"Gather", "GatherElements"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}


def image_dependent(graph: onnx.ModelProto) -> set[str]:
    """The tensors that change with the pixels, and not only with the size."""
    tensors = {value.name for value in graph.graph.input}
    for node in graph.graph.node:
        if node.op_type != "Shape" and tensors.intersection(node.input):
            tensors.update(node.output)
    return tensors


def geometry_tensors(graph: onnx.ModelProto) -> set[str]:
    """What reaches an output or a look-up position without passing through a learned layer."""
    nodes, live = graph.graph.node, image_dependent(graph)
    wanted = {value.name for value in graph.graph.output}
    geometry: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in _READS_AT_POSITIONS:
            wanted.add(node.input[1])
        elif wanted & live & set(node.output) and node.op_type not in {*_LEARNED, "ArgMax"}:
            geometry.update(node.output)
            wanted.update(node.input)
    # Differences of disparities are taken before they are rounded, not after.
    for node in nodes:
        operands = live.intersection(node.input)
        if node.op_type in _ARITHMETIC and operands and operands <= geometry:
            geometry.update(node.output)
    return geometry


def feature_nodes(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    features = image_dependent(graph) - geometry_tensors(graph)
    return [node for node in graph.graph.node if node.output[0] in features]
