"""A model that is an ONNX file."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import onnx

from edgestereo.errors import BackendError
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model
from edgestereo.models.onnx_file import read_onnx, read_weights


class OnnxModel(Model):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._graph, self.card = read_onnx(path)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._graph.SerializeToString()).hexdigest()

    def graph(self) -> onnx.ModelProto:
        return self._graph

    def _read_weights(self) -> Mapping[str, Array]:
        if self.card.precision != "fp32":
            raise BackendError(
                f"{self.path} is {self.card.precision}, and has no FP32 weights. Give the FP32 "
                "model or the checkpoint, or choose another back end."
            )
        return read_weights(self._graph, self.path)
