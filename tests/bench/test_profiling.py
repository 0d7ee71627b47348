from onnx import TensorProto, helper

from edgestereo.bench.profiling import graph_size


def test_the_size_of_a_known_graph():
    x, z = (helper.make_tensor_value_info(n, TensorProto.FLOAT, (1000, 500)) for n in "xz")
    nodes = [helper.make_node("Relu", ["x"], ["y"]), helper.make_node("Relu", ["y"], ["z"])]
    assert graph_size(helper.make_model(helper.make_graph(nodes, "", [x], [z]))) == (2, 2.0)
