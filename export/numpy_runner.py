"""Running a graph in NumPy, for a machine where ONNX Runtime cannot be loaded.

The onnx package's reference evaluator runs most operators. Those that it computes one element at
a time are written here with whole arrays.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgestereo.formats.arrays import Array

_Attributes = dict[str, Any]
# TensorRT needs to see these, even where they only convert a weight.
_NEVER_FOLDED = ("QuantizeLinear", "DequantizeLinear")


def run_graph(graph: onnx.ModelProto, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the graph's outputs. Each other tensor is freed after its last use."""
    body = graph.graph
    values = {each.name: numpy_helper.to_array(each) for each in body.initializer} | dict(inputs)
    last_use = {name: index for index, node in enumerate(body.node) for name in node.input}
    outputs = [each.name for each in body.output]
    for index, node in enumerate(body.node):
        values |= _run_node(graph, node, values)
        for name in {*node.input, *node.output} - {"", *outputs}:
            if last_use.get(name, index) == index:
                del values[name]
    return {name: values[name] for name in outputs}


def fold_constants(graph: onnx.ModelProto) -> bool:
    """Replace the nodes that read only constants by their values. Return whether there were any."""
    body, kept = graph.graph, []
    values = {each.name: numpy_helper.to_array(each) for each in body.initializer}
    for node in body.node:
        if node.op_type in _NEVER_FOLDED or not {*node.input} - {""} <= values.keys():
            kept.append(copy.deepcopy(node))
            continue
        values |= (folded := _run_node(graph, node, values))
        body.initializer.extend(numpy_helper.from_array(x, name) for name, x in folded.items())
    changed = len(kept) < len(body.node)
    del body.node[:]
    body.node.extend(kept)
    return changed


def _run_node(
    graph: onnx.ModelProto, node: onnx.NodeProto, values: Mapping[str, Array]
) -> dict[str, Array]:
    opsets = {each.domain: each.version for each in graph.opset_import}

    def reference(*arrays: Array | None) -> Any:
        feeds = {name: x for name, x in zip(node.input, arrays, strict=False) if name}
        return ReferenceEvaluator(node, opsets=opsets).run(None, feeds)

    given: list[Any] = [values[name] if name else None for name in node.input]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    plain = attributes.get("auto_pad", b"NOTSET") == b"NOTSET" and not attributes.get("ceil_mode")
    # The callers check that the outputs are finite.
    with np.errstate(all="ignore"):
        if node.op_type == "Resize" and attributes.get("mode") != b"cubic":
            results = [_resize(reference, *given)]
        elif node.op_type in _OPERATORS and plain:
            results = [_OPERATORS[node.op_type](attributes, *given)]
        else:
            results = reference(*given)
    return {name: np.asarray(x) for name, x in zip(node.output, results, strict=True) if name}


def _taps(attributes: _Attributes, x: Array, kernel: Sequence[int], fill: float) -> Iterator[Array]:
    """Yield, for each position in the kernel, the input that it meets at every output."""
    rank = len(kernel)
    pads = attributes.get("pads", [0] * 2 * rank)
    strides, dilations = (attributes.get(key, [1] * rank) for key in ("strides", "dilations"))
    widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
    x = np.pad(x, widths, constant_values=fill)
    for tap in np.ndindex(*kernel):
        axes = zip(tap, x.shape[2:], kernel, dilations, strides, strict=True)
        window = [slice(t * d, n - (k - 1 - t) * d, s) for t, n, k, d, s in axes]
        yield x[tuple([slice(None)] * 2 + window)]


def _conv(attributes: _Attributes, x: Array, weight: Array, bias: Array | None = None) -> Array:
    groups, total = attributes.get("group", 1), np.zeros((), x.dtype)
    by_tap = weight.reshape(groups, -1, weight.shape[1], math.prod(weight.shape[2:]))
    for index, tap in enumerate(_taps(attributes, x, weight.shape[2:], 0)):
        columns = tap.reshape(len(x), groups, weight.shape[1], -1)
        total = total + np.ascontiguousarray(by_tap[..., index]) @ columns
    total = total.reshape(len(x), len(weight), *tap.shape[2:])
    return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


def _average_pool(attributes: _Attributes, x: Array) -> Array:
    def total(values: Array, fill: float) -> Array:
        return reduce(np.add, _taps(attributes, values, attributes["kernel_shape"], fill))

    return total(x, 0) / total(np.ones_like(x[:1, :1]), attributes.get("count_include_pad", 0))


def _max_pool(attributes: _Attributes, x: Array) -> Array:
    return reduce(np.maximum, _taps(attributes, x, attributes["kernel_shape"], -np.inf))


def _gather_elements(attributes: _Attributes, x: Array, indices: Array) -> Array:
    index: list[Any] = list(np.indices(indices.shape, sparse=True))
    index[attributes.get("axis", 0)] = indices
    return np.asarray(x[tuple(index)])


def _resize(
    reference: Callable[..., Any],
    x: Array,
    region: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> Array:
    """Resize one axis at a time. Resizing a ramp gives the position that each output reads."""
    for axis, length in enumerate(x.shape):
        targets = [each if each is None else each[axis : axis + 1] for each in (scales, sizes)]
        if sizes is not None:
            targets[0] = None
        (positions,) = reference(np.arange(length, dtype=np.float64), None, *targets)
        if np.array_equal(positions, np.arange(length)):
            continue
        before = np.floor(positions).astype(int).clip(0, length - 1)
        share = (positions - before).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
        after = np.minimum(before + 1, length - 1)
        x = x.take(before, axis) * (1 - share) + x.take(after, axis) * share
    return x


_OPERATORS: dict[str, Callable[..., Array]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "GatherElements": _gather_elements,
    "MaxPool": _max_pool,
    "Sigmoid": lambda _, x: 1 / (1 + np.exp(-x)),
}
