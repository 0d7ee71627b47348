"""Conversion to INT8."""

import numpy as np
from onnx import TensorProto, numpy_helper

from edgestereo.export.conversion import ExportOptions
from edgestereo.export.graphs import element_types
from edgestereo.export.int8 import to_int8
from edgestereo.export.rewriting import convert
from edgestereo.export.samples import as_inputs
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import read_onnx
from tests.export.support import check_format
from tests.support import save_pair, shifted_pair, succeed


def scales(graph):
    weights = {each.name: numpy_helper.to_array(each) for each in graph.graph.initializer}
    nodes = [node for node in graph.graph.node if node.op_type == "QuantizeLinear"]
    assert all(
        weights[node.input[2]].dtype == np.int8 and not weights[node.input[2]].any()
        for node in nodes
    )
    return [weights[node.input[1]].tolist() for node in nodes]


def test_int8_is_symmetric_and_follows_the_users_pairs(tiny_onnx, tmp_path):
    save_pair(tmp_path / "pairs")
    command = "export", tiny_onnx, "--precision", "int8", "--tolerance-px", 5, "-o"
    succeed(*command, tmp_path / "a.onnx")
    succeed(*command, tmp_path / "b.onnx", "--calibration-pairs", tmp_path / "pairs")
    rendered, own = (read_onnx(tmp_path / name)[0] for name in ("a.onnx", "b.onnx"))
    assert "DequantizeLinear" in check_format(own, outputs=["confidence"])
    assert scales(rendered) != scales(own)


def test_only_wide_spatial_convolutions_are_quantised_with_a_scale_for_each_channel():
    source = load_model("zero-rt").stored_graph()
    graph = to_int8(source, [as_inputs(*shifted_pair(width=64, height=64))])
    shapes = {each.name: tuple(each.dims) for each in graph.graph.initializer}
    producer = {node.output[0]: node for node in graph.graph.node}
    quantised, plain = [], []
    for node in (node for node in graph.graph.node if node.op_type == "Conv"):
        data, weight = (producer.get(name) for name in node.input[:2])
        assert all(bias in shapes for bias in node.input[2:])
        if weight is None:
            plain.append(shapes[node.input[1]])
            continue
        assert data.op_type == weight.op_type == "DequantizeLinear"
        quantised.append(shape := shapes[producer[weight.input[0]].input[0]])
        assert shapes[weight.input[1]] == shape[:1]
    assert {min(shape[:2]) >= 8 and shape[2] > 1 for shape in quantised} == {True}
    assert {min(shape[:2]) >= 8 and shape[2] > 1 for shape in plain} == {False}
    assert TensorProto.FLOAT16 not in element_types(graph).values()


def test_for_a_gpu_the_other_convolutions_are_fp16(tiny_onnx):
    options = ExportOptions("int8", tolerance_px=5, for_gpu=True)
    graph = convert(load_model(tiny_onnx), options).graph
    types, makers = element_types(graph), {n.output[0]: n.op_type for n in graph.graph.node}
    kinds = {
        (makers[node.input[0]] == "DequantizeLinear", types[node.output[0]])
        for node in graph.graph.node
        if node.op_type == "Conv"
    }
    assert kinds == {(True, TensorProto.FLOAT), (False, TensorProto.FLOAT16)}
