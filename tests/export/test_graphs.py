import numpy as np
from onnx import TensorProto

from edgestereo.export.graphs import check_graph, plain_for_tensorrt, plain_runner
from edgestereo.runtime.graphs.builder import GraphBuilder, Tensor


def test_a_convolution_that_is_cast_and_split_becomes_one_for_each_part():
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    weights = rng.normal(size=(5, 2, 3, 3)), rng.normal(size=5)
    split = builder.input("x", (1, 2, 4, 4)).apply("Conv", *weights).cast("float64")
    split = split.apply("Split", np.array([2, 3], np.int64), axis=1)
    builder.graph.graph.node[-1].output.append("rest")
    builder.output("first", split, (1, 2, 2, 2))
    builder.output("second", Tensor(builder, "rest"), (1, 3, 2, 2))
    check_graph(plain := plain_for_tensorrt(builder.graph), "it")
    assert [node.op_type for node in plain.graph.node[:4]] == ["Conv", "Cast"] * 2
    assert plain.graph.node[1].attribute[0].i == TensorProto.DOUBLE
    inputs = {"x": rng.normal(size=(1, 2, 4, 4)).astype(np.float32)}
    found, expected = (plain_runner(graph)(inputs) for graph in (plain, builder.graph))
    assert all(np.allclose(found[name], expected[name], atol=1e-5) for name in expected)
