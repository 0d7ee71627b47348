"""Reconciling an ONNX graph with its model card, after another tool may have edited the graph."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Size
from edgestereo.models.card import ModelCard
from edgestereo.models.signature import Signature, TensorSpec
from edgestereo.network.spec import MIN_SIDE_PX

_EXPORT_AGAIN = "Use the file as `edgestereo export` wrote it"
_FIX_SIZE = "Export the original with --size WxH, which fixes the size."
_HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_NEEDED_BECAUSE = {
    "confidence": " Without it, wrong matches would be given as distances.",
    "too_near": " Without it, an obstacle that is too near would not be marked.",
}


def reconcile(
    graph: onnx.ModelProto, card: ModelCard, signature: Signature, path: Path
) -> ModelCard:
    """Give the graph exactly the signature's tensors, and return its card with its true size.

    Edits that keep the result are undone in place: reordered or added outputs, renamed axes, a
    free batch axis, and an output that is still computed but no longer listed. A graph that no
    tool has edited stays as it is.

    Raises:
        ModelError: A tensor is lost, renamed or of another type or shape, or the precision is not
            the card's. The message names it.
    """
    body = graph.graph
    _check_precision(body, card, path)
    weights = {each.name for each in body.initializer}
    inputs = {each.name: each for each in body.input if each.name not in weights}
    outputs = {each.name: each for each in body.output}
    _check_names(body, inputs, outputs, signature, path)
    size = _fixed_size(inputs, signature, card, path)
    wanted_inputs, wanted_outputs = (_declare(tensors, size) for tensors in signature)
    for wanted in (*wanted_inputs, *wanted_outputs):
        if (found := (inputs | outputs).get(wanted.name)) and not _fits(found, wanted):
            raise ModelError(
                f"{path} has {wanted.name} as {_describe(found)}, but its model has "
                f"{_describe(wanted)}. {_EXPORT_AGAIN}."
            )
    declared = [(each.name, _describe(each)) for each in (*body.input, *body.output)]
    expected = [(each.name, _describe(each)) for each in (*wanted_inputs, *wanted_outputs)]
    if declared != expected:
        del body.input[:], body.output[:], body.value_info[:]
        body.input.extend(wanted_inputs)
        body.output.extend(wanted_outputs)
    if declared != expected or size != card.size:
        _check_nodes_fit(graph, size, path)
    return card.model_copy(update={"size": size})


def _check_precision(body: onnx.GraphProto, card: ModelCard, path: Path) -> None:
    """Refuse another tool's conversion, which also rounds disparities and coordinates.

    Dynamic quantisation passes: it rounds only what enters a learned layer.
    """
    casts = (each for node in body.node if node.op_type == "Cast" for each in node.attribute)
    if card.precision != "int8" and any(node.op_type == "QuantizeLinear" for node in body.node):
        precision = "int8"
    elif card.precision == "fp32" and any(x.name == "to" and x.i in _HALF_TYPES for x in casts):
        precision = "fp16"
    else:
        return
    raise ModelError(
        f"Another tool converted {path} from {card.precision} to {precision}, which can make its "
        f"results wrong. Export the FP32 original with --precision {precision}, which is checked."
    )


def _check_names(
    body: onnx.GraphProto,
    inputs: Iterable[str],
    outputs: Iterable[str],
    signature: Signature,
    path: Path,
) -> None:
    # Position cannot stand in for a name: the two views look alike, and so do the three maps.
    if set(inputs) != set(signature.inputs):
        raise ModelError(
            f"{path} has the inputs {', '.join(inputs) or '(none)'}, but its model takes "
            f"{' and '.join(signature.inputs)}. {_EXPORT_AGAIN}, or keep those names."
        )
    computed = {name for node in body.node for name in node.output}
    if lost := [name for name in signature.outputs if name not in computed]:
        raise ModelError(
            f"{path} has lost its output {' and '.join(lost)}; it has "
            f"{', '.join(list(outputs)[:8]) or 'none'}.{_NEEDED_BECAUSE.get(lost[0], '')} "
            f"{_EXPORT_AGAIN}, or keep every output under its own name."
        )


def _sides(value: onnx.ValueInfoProto) -> list[int | str]:
    """Return a declared shape. A free side is its name, or "?"; some tools write those as -1."""
    dims = value.type.tensor_type.shape.dim
    return [each.dim_value if each.dim_value > 0 else each.dim_param or "?" for each in dims]


def _describe(value: onnx.ValueInfoProto) -> str:
    kind = value.type.tensor_type.elem_type
    known = kind in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(kind).name if known else "an unknown type"
    return f"{dtype} ({', '.join(map(str, _sides(value)))})"


def _declare(tensors: Mapping[str, TensorSpec], size: Size | None) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype)),
            each.shape_at(size) if size else each.shape,
        )
        for name, each in tensors.items()
    ]


def _fits(found: onnx.ValueInfoProto, wanted: onnx.ValueInfoProto) -> bool:
    """Whether all that `found` declares agrees with `wanted`. It may leave any part open."""
    kinds = (TensorProto.UNDEFINED, wanted.type.tensor_type.elem_type)
    sides, wanted_sides = _sides(found) or _sides(wanted), _sides(wanted)
    return (
        found.type.tensor_type.elem_type in kinds
        and len(sides) == len(wanted_sides)
        and all(isinstance(a, str) or a == b for a, b in zip(sides, wanted_sides, strict=True))
    )


def _fixed_size(
    inputs: Mapping[str, onnx.ValueInfoProto], signature: Signature, card: ModelCard, path: Path
) -> Size | None:
    """Return the size that the card or else the inputs fix, or None for any size."""
    if card.size:
        return card.size
    fixed: dict[str, int] = {}
    for name, tensor in signature.inputs.items():
        sides = _sides(inputs[name])
        # Another layout, such as channels first, is refused later with both shapes.
        if len(sides) != len(tensor.shape) or sides[-1] not in ("?", tensor.shape[-1]):
            continue
        for axis, side_name in tensor.size_axes.items():
            if isinstance(side_px := sides[axis], int):
                fixed.setdefault(side_name, side_px)
    if not fixed:
        return None
    if len(fixed) == 1:
        raise ModelError(
            f"{path} fixes its {next(iter(fixed))} and not the other side. {_FIX_SIZE}"
        )
    if min(size := Size(**fixed)) < MIN_SIDE_PX:
        raise ModelError(
            f"{path} is fixed at {size}, but a side needs {MIN_SIDE_PX} px or more. {_FIX_SIZE}"
        )
    return size


def _check_nodes_fit(graph: onnx.ModelProto, size: Size | None, path: Path) -> None:
    """Refuse a graph whose constants were folded for one size, and that now declares another."""
    if size is None and not any(node.op_type == "Shape" for node in graph.graph.node):
        raise ModelError(f"{path} declares any size, but its nodes are made for one. {_FIX_SIZE}")
    try:
        onnx.shape_inference.infer_shapes(graph, strict_mode=True)
    except onnx.shape_inference.InferenceError as cause:
        reason = str(cause).strip().partition("\n")[0][:300]
        raise ModelError(
            f"The nodes of {path} do not fit its inputs and outputs ({reason}). {_EXPORT_AGAIN}, "
            "with --size WxH for a fixed size."
        ) from cause
