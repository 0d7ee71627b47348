"""The model card, which describes a model in each of its forms: checkpoint, ONNX and engine."""

from typing import Literal, TypeAlias

from pydantic import JsonValue, PositiveInt

from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record

GraphPrecision: TypeAlias = Literal["fp32", "fp16", "int8"]
Task: TypeAlias = Literal["depth", "retrieval"]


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
