"""Workarounds that make OpenVINO run a graph accurately."""

import copy
import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgestereo.export.dataflow import geometry_tensors
from edgestereo.export.graphs import replace_nodes


def shield_concatenations(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with a no-op between each Concat and a quantiser that follows it.

    OpenVINO 2026.5 would move the quantiser above the Concat and drop its sign, which costs 1 px.
    """
    graph = copy.deepcopy(graph)
    joined = {node.output[0] for node in graph.graph.node if node.op_type == "Concat"}
    lowest = numpy_helper.from_array(np.array(-1e30, np.float32), "lowest")
    graph.graph.initializer.append(lowest)
    nodes = []
    for node in graph.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in joined:
            name = f"{node.output[0]}:shielded"
            nodes.append(helper.make_node("Max", [node.input[0], lowest.name], [name], name))
            node.input[0] = name
        nodes.append(node)
    replace_nodes(graph, nodes)
    return graph


def keep_geometry_in_fp32(model: Any, graph: onnx.ModelProto) -> None:
    tensors = geometry_tensors(graph)
    # OpenVINO 2027 is due to remove this attribute, so the `openvino` extra excludes it.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        for node in model.get_ops():
            if any(output.get_names() & tensors for output in node.outputs()):
                node.get_rt_info()["precise_0"] = ""
