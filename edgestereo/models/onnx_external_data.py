"""Reading the weights that an ONNX file keeps in data files beside it."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import Message
from onnx import numpy_helper

from edgestereo.errors import ModelError
from edgestereo.formats.files import MAX_MODEL_MB, read_file


def embed_external_data(graph: onnx.ModelProto, path: Path) -> None:
    """Move external weights into the graph that was read from `path`.

    Back ends get a graph as bytes, so they would look for its data in the working directory.
    The onnx package's own reader follows links out of the model's folder in older versions.

    Raises:
        ModelError: A data file is missing, too short, or outside the model's folder.
    """
    read = cache(lambda location: _read_data_file(location, path))
    total_bytes = 0
    for tensor in _external_tensors(graph):
        entries = {each.key: each.value for each in tensor.external_data}
        content = read(location := entries.get("location", ""))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        try:
            start = int(entries.get("offset", 0))
            end = start + int(entries.get("length", len(content)))
            tensor.raw_data = content[start:end]
            total_bytes += numpy_helper.to_array(tensor).nbytes
        except (ValueError, TypeError, KeyError) as cause:
            raise ModelError(
                f"{location}, which holds the weights of {path}, is truncated or belongs to "
                "another model. Copy both files again."
            ) from cause
        if total_bytes > MAX_MODEL_MB * 10**6:
            raise ModelError(
                f"The weights of {path} are over the limit of {MAX_MODEL_MB} MB. "
                "Check that it is the right file."
            )


def _external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield external tensors at any depth: initializers, attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _external_tensors(child)


def _read_data_file(location: str, path: Path) -> bytes:
    folder = Path(os.path.realpath(path)).parent
    if not isinstance(location, str) or "\0" in location:  # protobuf gives bad UTF-8 as bytes
        raise ModelError(f"{path} is damaged: it names no valid data file. Copy it again.")
    file = Path(os.path.realpath(folder / location))
    if not file.is_relative_to(folder):
        raise ModelError(
            f"{path} keeps its weights in {location}, which leads out of its folder and is not "
            "read. Save the model with its data beside it, as a file and not a link."
        )
    if not os.path.isfile(file):  # noqa: PTH113 (pathlib raises on a name that is too long)
        raise ModelError(
            f"{path} keeps its weights in {location}, which is not in {folder}. "
            "Copy that file there, under that name."
        )
    return read_file(file, MAX_MODEL_MB, ModelError)
