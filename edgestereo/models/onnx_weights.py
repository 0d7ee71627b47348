"""The weight map: which initializer of an ONNX graph holds each weight of the state dict."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import numpy as np
import onnx
from onnx import numpy_helper
from pydantic import NonNegativeInt

from edgestereo.formats.arrays import Array
from edgestereo.formats.records import Record

# The exporter folds batch norms in float32, which moves the last bits.
_RTOL, _ATOL_PER_LARGEST_WEIGHT = 1e-5, 1e-7


class InlineTensor(Record):
    shape: tuple[NonNegativeInt, ...]
    float32_base64: str


class WeightMap(Record):
    format_version: Literal[1] = 1
    initializers: dict[str, str]  # a weight's name -> the initializer that holds it
    inline: dict[str, InlineTensor]  # the few weights that the graph holds in another form
    sha256: str = ""  # of all the above, the graph and the card


def map_weights(graph: onnx.ModelProto, card_text: str, weights: Mapping[str, Array]) -> WeightMap:
    by_shape: dict[tuple[int, ...], dict[str, Array]] = defaultdict(dict)
    for each in graph.graph.initializer:
        if each.data_type == onnx.TensorProto.FLOAT:
            by_shape[tuple(each.dims)][each.name] = numpy_helper.to_array(each)
    initializers, inline = {}, {}
    for name, values in weights.items():
        if (match := _find_equal(values, by_shape[values.shape])) is not None:
            initializers[name] = match
        else:
            text = base64.b64encode(values.astype("<f4").tobytes()).decode()
            inline[name] = InlineTensor(shape=values.shape, float32_base64=text)
    mapped = WeightMap(initializers=initializers, inline=inline)
    return mapped.model_copy(update={"sha256": _digest(mapped, graph, card_text)})


def _find_equal(values: Array, candidates: Mapping[str, Array]) -> str | None:
    nearest = min(
        candidates, key=lambda name: np.abs(candidates[name] - values).max(), default=None
    )
    atol = _ATOL_PER_LARGEST_WEIGHT * float(np.abs(values).max())
    if nearest is not None and np.allclose(candidates[nearest], values, _RTOL, atol):
        return nearest
    return None


def _digest(mapped: WeightMap, graph: onnx.ModelProto, card_text: str) -> str:
    digest = hashlib.sha256(graph.graph.SerializeToString(deterministic=True))
    digest.update(card_text.encode() + mapped.model_dump_json(exclude={"sha256"}).encode())
    return digest.hexdigest()


def mapped_weights(
    mapped: WeightMap, graph: onnx.ModelProto, card_text: str
) -> dict[str, Array] | None:
    """Return the state dict, or None if the graph, the card or the map has been changed."""
    if mapped.sha256 != _digest(mapped, graph, card_text):
        return None
    tensors = {each.name: each for each in graph.graph.initializer}
    shared = {name: numpy_helper.to_array(tensors[at]) for name, at in mapped.initializers.items()}
    return shared | {
        name: np.frombuffer(base64.b64decode(each.float32_base64), "<f4").reshape(each.shape)
        for name, each in mapped.inline.items()
    }
