"""Changes to a graph that keep its meaning, and make OpenVINO run it right."""

import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgestereo.export.graphs import replace_nodes


def shield_concatenations(graph: onnx.ModelProto) -> None:
    """OpenVINO 2026.5 moves a quantiser above a Concat and drops its sign, at a cost of 1 px.

    An operator that changes no value keeps the two apart.
    """
    joined = {node.output[0] for node in graph.graph.node if node.op_type == "Concat"}
    lowest = numpy_helper.from_array(np.array(-1e30, np.float32), "lowest")
    graph.graph.initializer.append(lowest)
    nodes = []
    for node in graph.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in joined:
            shielded = f"{node.output[0]}:shielded"
            nodes.append(
                helper.make_node("Max", [node.input[0], lowest.name], [shielded], shielded)
            )
            node.input[0] = shielded
        nodes.append(node)
    replace_nodes(graph, nodes)


def keep_in_fp32(model: Any, tensors: set[str]) -> None:
    # This mark is due to go in OpenVINO 2027, which the extra therefore leaves out.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        for node in model.get_ops():
            if any(output.get_names() & tensors for output in node.outputs()):
                node.get_rt_info()["precise_0"] = ""
