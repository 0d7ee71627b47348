"""Conversion to FP16."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from edgestereo import DepthEstimator, ModelError
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.dataflow import geometry_tensors
from edgestereo.export.graphs import element_types, plain_runner
from edgestereo.export.half import emulate_half, to_half
from edgestereo.export.parity import TOLERANCE_PX, check_parity, measure_parity
from edgestereo.export.rewriting import convert
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import read_onnx
from tests.export.support import check_format
from tests.support import shifted_pair, succeed_json

PAIR = shifted_pair()


def test_fp16_halves_the_convolutions_and_never_the_geometry(tmp_path):
    report = succeed_json(
        "export", "zero-rt", "-o", path := tmp_path / "a.onnx", "--precision", "fp16"
    )
    graph, card = read_onnx(path)
    check_format(graph)
    types = element_types(graph)
    convolutions = [node for node in graph.graph.node if node.op_type == "Conv"]
    assert {types[node.output[0]] for node in convolutions} == {TensorProto.FLOAT16}
    assert TensorProto.FLOAT16 not in {types[name] for name in geometry_tensors(graph)}
    assert card.precision == "fp16"
    makers = {name: node for node in graph.graph.node for name in node.output}
    for split in (node for node in graph.graph.node if node.op_type == "Split"):
        source = makers[split.input[0]]
        assert (makers[source.input[0]] if source.op_type == "Cast" else source).op_type != "Conv"
    assert {n.op_type for n in graph.graph.node if {"left", "right"} & {*n.input}} == {"Cast"}
    assert 1e-4 < report["gap"]["mean_px"] < 0.02
    # FP16 disparity would move in steps of 0.125 px here.
    far_px = plain_runner(emulate_half(graph))(as_inputs(*shifted_pair(170, 400)))["disparity"]
    assert np.mean(far_px[far_px > 128] % 0.125 == 0) < 0.01
    with pytest.raises(ModelError, match="already fp16"):
        DepthEstimator(path, precision="int8")


@pytest.mark.parametrize("size", [Size(128, 64), Size(480, 270), Size(640, 480)])
def test_a_sound_export_is_far_inside_its_tolerance_at_any_size(size):
    parity = convert(load_model("zero-rt"), ExportOptions("fp16", size)).parity
    assert parity.mean_px < TOLERANCE_PX["fp16"] / 10


def test_what_would_overflow_stays_fp32(tiny_onnx):
    graph, inputs = onnx.load(tiny_onnx), as_inputs(*PAIR)
    first = next(node for node in graph.graph.node if node.name.endswith("stem/Conv"))
    weight = next(each for each in graph.graph.initializer if each.name == first.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1e6, weight.name))
    guarded = plain_runner(emulate_half(to_half(graph, [inputs])))
    assert measure_parity(guarded, plain_runner(graph), [inputs]).mean_px < 0.1
    black = {name: 0 * view for name, view in inputs.items()}
    unguarded = plain_runner(emulate_half(to_half(graph, [black])))
    with pytest.raises(ModelError, match="not finite"):
        check_parity(measure_parity(unguarded, plain_runner(graph), [inputs]), 0.1, "It")
