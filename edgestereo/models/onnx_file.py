"""ONNX files that carry a model card, a checksum and a map of their weights in their metadata."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edgestereo.errors import BackendError, ModelError
from edgestereo.formats.arrays import Array
from edgestereo.formats.checksum import Checksum, checksum_of
from edgestereo.formats.files import MAX_MODEL_MB, read_file
from edgestereo.formats.records import parse_stored
from edgestereo.models.card import ModelCard
from edgestereo.models.onnx_external_data import embed_external_data
from edgestereo.models.onnx_weights import WeightMap, map_weights, mapped_weights

_CARD_KEY, _CHECKSUM_KEY = "edgestereo.card", "edgestereo.checksum"
_WEIGHTS_KEY = "edgestereo.weights"


def _weights_checksum(graph: onnx.ModelProto) -> Checksum:
    return checksum_of(each.raw_data for each in graph.graph.initializer)


def _metadata(graph: onnx.ModelProto) -> dict[str, str]:
    """Return the metadata, over the copy of the card and checksum in the graph's doc string."""
    copied = {}
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        stored = json.loads(graph.graph.doc_string)
        copied = {key: str(stored[key]) for key in (_CARD_KEY, _CHECKSUM_KEY)}
    return copied | {each.key: each.value for each in graph.metadata_props}


def encode_onnx(
    graph: onnx.ModelProto, card: ModelCard, weights: Mapping[str, Array] | None = None
) -> bytes:
    """Set the graph's metadata, and serialise it. `read_weights` can give `weights` back."""
    checksum = _weights_checksum(graph).model_dump_json()
    metadata = {_CARD_KEY: card.model_dump_json(), _CHECKSUM_KEY: checksum}
    # Polygraphy and ONNX GraphSurgeon drop the metadata, but keep this.
    graph.graph.doc_string = json.dumps(metadata)
    if weights is not None:
        metadata[_WEIGHTS_KEY] = map_weights(graph, metadata[_CARD_KEY], weights).model_dump_json()
    onnx.helper.set_model_props(graph, metadata)
    content: bytes = graph.SerializeToString()
    return content


def read_onnx(path: Path) -> tuple[onnx.ModelProto, ModelCard]:
    """Return the graph, with any external data embedded, and the card as it was exported."""
    try:
        graph = onnx.load_model_from_string(read_file(path, MAX_MODEL_MB, ModelError))
    except DecodeError as cause:
        raise ModelError(
            f"{path} is truncated, damaged or not ONNX. Copy or export it again."
        ) from cause
    metadata = _metadata(graph)
    if not {_CARD_KEY, _CHECKSUM_KEY} <= metadata.keys():
        raise ModelError(
            f"{path} has no model card or checksum. Make it with `edgestereo export`. If another "
            "tool then dropped its metadata, copy `metadata_props` back from the exported file."
        )
    embed_external_data(graph, path)
    card = parse_stored(ModelCard, metadata[_CARD_KEY], path)
    parse_stored(Checksum, metadata[_CHECKSUM_KEY], path).check(_weights_checksum(graph), path)
    return graph, card


def read_weights(graph: onnx.ModelProto, path: Path) -> dict[str, Array]:
    """Return the state dict that the weight map points to, or raise a BackendError."""
    metadata = _metadata(graph)
    if _WEIGHTS_KEY not in metadata:
        raise BackendError(
            f"{path} has no weight map, which FP32 exports of the zero family have since 0.2.0, "
            "unless another tool drops it. Export it again from its checkpoint, or choose another "
            "back end."
        )
    mapped = parse_stored(WeightMap, metadata[_WEIGHTS_KEY], path, BackendError)
    if (weights := mapped_weights(mapped, graph, metadata[_CARD_KEY])) is None:
        raise BackendError(
            f"{path} was changed after its export, so its weight map no longer holds. "
            "Export it again from its checkpoint, or choose another back end."
        )
    return weights
