"""Parsing YAML, JSON, XML and npz files into nested data, and reading numbers from it."""

import io
import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.formats.records import plain_key
from edgestereo.geometry.camera_model import CameraModel, Lens, as_tuple

# Rectification maps may be stored beside the matrices, and are not read.
_MAX_NPZ_ENTRY_BYTES = 10_000
_MAX_DEPTH = 4
DISTORTION_COUNTS = (4, 5, 8, 12, 14)
_SIZE = ("resolution", "image_size", "img_size", "frame_size", "size")
_LENSES: dict[str, Lens] = {
    **dict.fromkeys(("pinhole", "plumbbob", "rationalpolynomial", "none"), "pinhole"),
    **dict.fromkeys(("radtan", "radialtangential"), "pinhole"),
    **dict.fromkeys(("fisheye", "equidistant", "equi", "kannalabrandt"), "fisheye"),
}


class Document:
    """A parsed mapping, whose keys match regardless of case and punctuation."""

    def __init__(self, content: object) -> None:
        items = content.items() if isinstance(content, Mapping) else ()
        self.values: dict[str, Any] = {plain_key(key): value for key, value in items}

    def get(self, *keys: str) -> Any:
        return next((self.values[k] for k in map(plain_key, keys) if k in self.values), None)

    def has(self, *keys: str) -> bool:
        return self.get(*keys) is not None

    def numbers(self, keys: str | tuple[str, ...], *counts: int) -> Array:
        """Return the first present key's numbers, flattened. Their count must be in `counts`."""
        keys = (keys,) if isinstance(keys, str) else keys
        if not self.has(*keys):
            raise CalibrationError(f"It has no {keys[0]}. Give the file that holds it too.")
        try:
            found = [float(each) for each in islice(_leaves(self.get(*keys)), max(counts) + 1)]
        except (ValueError, TypeError, OverflowError):
            found = []
        if len(found) not in counts or not all(map(math.isfinite, found)):
            wanted = f"{' or '.join(map(str, counts))} finite number{'s' * (counts != (1,))}"
            raise CalibrationError(
                f"Its {keys[0]} must be {wanted}, with decimal points and no unit or quotes. "
                "Correct it, or copy the file again."
            )
        return np.array(found)

    def number(self, *keys: str, default: float | None = None) -> float:
        return float(self.numbers(keys, 1)[0]) if default is None or self.has(*keys) else default

    def distortion(self, *keys: str) -> Array:
        """Return the distortion coefficients, which are zeros if the key is absent or empty."""
        return self.numbers(keys, *DISTORTION_COUNTS) if self.get(*keys) else np.zeros(5)

    def size(self) -> Size | None:
        if self.has(*_SIZE):
            return frame_size(*self.numbers(_SIZE, 2))
        if self.has("image_width", "width"):
            return frame_size(*(self.number(f"image_{key}", key) for key in ("width", "height")))
        return None


def frame_size(width: float, height: float) -> Size:
    if width % 1 or height % 1:
        raise CalibrationError(f"The frame size is {width:g}x{height:g}. Give whole pixels.")
    return Size(int(width), int(height))


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = value.get("data")
    if isinstance(value, list) and value and depth < _MAX_DEPTH:
        for each in value:
            yield from _leaves(each, depth + 1)
    elif isinstance(value, str) and value.strip():
        yield from value.split()
    else:
        yield value


def parse_lens(name: object) -> Lens:
    if plain_key(name) not in _LENSES:
        raise CalibrationError(
            f"Its lens model is {str(name)[:40]!r}. Calibrate with a pinhole (radial-tangential) "
            "or a fisheye (equidistant) model."
        )
    return _LENSES[plain_key(name)]


def make_camera_model(matrix: Array, distortion: Array, lens: Lens) -> CameraModel:
    if lens == "fisheye" and distortion[4:].any():
        raise CalibrationError("A fisheye lens has four coefficients, and this has more. Check it.")
    kept = distortion[:4] if lens == "fisheye" else distortion
    return CameraModel(as_tuple(matrix), as_tuple(kept), lens)


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and mappings, whatever the tags, and refuses repeated keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                line = key.start_mark.line + 1
                raise CalibrationError(f"Line {line} gives {key.value} a second time. Keep one.")
            seen.add(key.value if isinstance(key.value, str) else None)
        return super().construct_mapping(node, deep)


def parse_text(text: str) -> Document:
    start = text.lstrip()
    try:
        if start.startswith("<"):
            return Document(_from_xml(ElementTree.fromstring(start)))
        if start.startswith("{"):
            return Document(json.loads(text))
        # OpenCV's first line is not valid YAML. `ros2 topic echo` leaves an empty document.
        documents = yaml.load_all(re.sub(r"(?m)^%YAML.*", "", text), _Loader)
        return Document(next(filter(None, documents), None))
    except CalibrationError:
        raise
    except (ElementTree.ParseError, ValueError, yaml.YAMLError, RecursionError) as cause:
        reason = str(cause)
        if isinstance(cause, yaml.MarkedYAMLError) and cause.problem_mark:
            reason = f"{cause.problem}, at line {cause.problem_mark.line + 1}"
        raise CalibrationError(
            f"It is damaged, or in an unknown format ({' '.join(reason.split())[:200]}). "
            "Correct it, or copy the file again."
        ) from cause


def _from_xml(element: ElementTree.Element) -> Any:
    return {child.tag: _from_xml(child) for child in element} or (element.text or "").strip()


def parse_npz(content: bytes) -> Document:
    values = {}
    try:
        with np.load(io.BytesIO(content)) as archive:
            for entry in archive.zip.infolist():
                # NumPy refuses pickled objects, which are then skipped.
                with suppress(ValueError, MemoryError):
                    if entry.file_size <= _MAX_NPZ_ENTRY_BYTES:
                        name = entry.filename.removesuffix(".npy")
                        values[name] = np.asarray(archive[name]).tolist()
    except (zipfile.BadZipFile, OSError, EOFError) as cause:
        raise CalibrationError("It is not a complete npz file. Copy it again.") from cause
    return Document(values)
