"""The model card, and the ONNX files that carry one in their metadata."""

from pathlib import Path
from typing import Literal, TypeAlias

import onnx
from google.protobuf.message import DecodeError
from pydantic import JsonValue, PositiveInt

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Size
from edgestereo.formats.checksum import Checksum, checksum_of
from edgestereo.formats.files import read_file
from edgestereo.formats.records import Record, parse_stored

GraphPrecision: TypeAlias = Literal["fp32", "fp16", "int8"]
Task: TypeAlias = Literal["depth", "retrieval"]
MAX_MODEL_MB = 2000
_CARD_KEY, _CHECKSUM_KEY = "edgestereo.card", "edgestereo.checksum"


class ModelCard(Record):
    format_version: Literal[1] = 1
    name: str
    task: Task = "depth"
    architecture: dict[str, JsonValue]
    parameters: int
    iterations: PositiveInt | None = None
    precision: GraphPrecision = "fp32"
    size: Size | None = None  # None for a model that takes any size
    max_disparity_px: PositiveInt | None = None  # at the network's size; None for no limit
    source_sha256: str  # of the checkpoint file


def _weights_checksum(graph: onnx.ModelProto) -> Checksum:
    return checksum_of(each.raw_data for each in graph.graph.initializer)


def encode_onnx(graph: onnx.ModelProto, card: ModelCard) -> bytes:
    checksum = _weights_checksum(graph).model_dump_json()
    onnx.helper.set_model_props(graph, {_CARD_KEY: card.model_dump_json(), _CHECKSUM_KEY: checksum})
    content: bytes = graph.SerializeToString()
    return content


def read_onnx(path: Path) -> tuple[onnx.ModelProto, ModelCard]:
    try:
        graph = onnx.load_model_from_string(read_file(path, MAX_MODEL_MB, ModelError))
    except DecodeError as cause:
        raise ModelError(
            f"{path} is truncated, damaged or not ONNX. Copy or export it again."
        ) from cause
    metadata = {each.key: each.value for each in graph.metadata_props}
    if _CARD_KEY not in metadata:
        raise ModelError(f"{path} has no model card. Make the file with `edgestereo export`.")
    card = parse_stored(ModelCard, metadata[_CARD_KEY], path)
    if _CHECKSUM_KEY in metadata:
        stored = parse_stored(Checksum, metadata[_CHECKSUM_KEY], path)
        stored.check(_weights_checksum(graph), path)
    return graph, card
