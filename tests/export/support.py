"""The documented format of an exported graph."""

import onnx
from onnx import TensorProto


def interface(values):
    tensors = {value.name: value.type.tensor_type for value in values}
    return {
        name: (each.elem_type, [side.dim_value or side.dim_param for side in each.shape.dim])
        for name, each in tensors.items()
    }


def check_format(graph, height="height", width="width", outputs=("confidence", "too_near")):
    onnx.checker.check_model(graph, full_check=True)
    assert [(each.domain, each.version) for each in graph.opset_import] == [("", 17)]
    assert graph.ir_version == 8
    view, values = (
        (TensorProto.UINT8, [1, height, width, 3]),
        (TensorProto.FLOAT, [1, height, width]),
    )
    assert interface(graph.graph.input) == {"left": view, "right": view}
    assert interface(graph.graph.output) == dict.fromkeys(["disparity", *outputs], values)
    operators = {node.op_type for node in graph.graph.node}
    assert not operators & {"Loop", "If", "GridSample", "BatchNormalization", "LayerNormalization"}
    return operators
