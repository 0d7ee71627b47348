"""Parsing YAML, JSON, XML and npz files into nested data, and reading numbers from it."""

import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.formats.maps import NPY_ERRORS
from edgestereo.formats.records import MAX_NESTING, is_too_deep, plain_key
from edgestereo.geometry.camera_model import CameraModel, Lens, as_tuple

# Rectification maps may be stored beside the matrices, and are not read.
_MAX_NPZ_ENTRY_BYTES = 10_000
_LONG_LIST = re.compile(r"\[(?:[-+.\w\s]*,){100}[-+.\w\s,]*\]")
_MAX_NPZ_ENTRIES, _MAX_VALUES, _MAX_NUMBERS = 1000, 200_000, 16
_TOO_MANY = f"It is over the limit of {_MAX_VALUES:,} values. Check that it is the right file."
_TOO_DEEP = f"It is nested over the limit of {MAX_NESTING} levels. Check that it is the right file."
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
        for prefix in ("image_", "img_", "frame_", ""):
            if self.has(f"{prefix}width"):
                return frame_size(
                    self.number(f"{prefix}width"), self.number(f"{prefix}height", "height")
                )
        return None


def frame_size(width: float, height: float) -> Size:
    if width % 1 or height % 1:
        raise CalibrationError(f"The frame size is {width:g}x{height:g}. Give whole pixels.")
    return Size(int(width), int(height))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = value.get("data")
    if isinstance(value, list) and value:
        for each in value:
            yield from _leaves(each)
    elif isinstance(value, str) and value.strip():
        yield from value.split(maxsplit=_MAX_NUMBERS)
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


# libyaml's parser is many times faster, but PyYAML can be built without it.
class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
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
    """Parse XML, JSON or YAML, told apart by the first character. Raise CalibrationError."""
    parsers: dict[str, Callable[[str], Any]] = {"<": _parse_xml, "{": json.loads}
    try:
        content = parsers.get(text.lstrip()[:1], _parse_yaml)(text)
    except RecursionError as cause:
        raise CalibrationError(_TOO_DEEP) from cause
    except CalibrationError:
        raise
    except (ElementTree.ParseError, ValueError, yaml.YAMLError) as cause:
        reason = str(cause)
        if isinstance(cause, yaml.MarkedYAMLError) and cause.problem_mark:
            reason = f"{cause.problem}, at line {cause.problem_mark.line + 1}"
        raise CalibrationError(
            f"It is damaged, or in an unknown format ({' '.join(reason.split())[:200]}). "
            "Correct it, or copy the file again."
        ) from cause
    if is_too_deep(content):
        raise CalibrationError(_TOO_DEEP)
    return Document(content)


def _parse_yaml(text: str) -> Any:
    # OpenCV's first line is not valid YAML. Long lists are skipped, keeping the line numbers.
    text = re.sub(r"(?m)^%YAML.*", "", text)
    text = _LONG_LIST.sub(lambda match: "[skipped" + "\n " * match[0].count("\n") + "]", text)
    _check_yaml_size(text)
    # `ros2 topic echo` leaves an empty document.
    return next(filter(None, yaml.load_all(text, _Loader)), None)


def _check_yaml_size(text: str) -> None:
    """Check the first document before it is built, counting each alias as a copy of its value."""
    count = 0
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            count += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = 1 + len(event.value) // 100
            count += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = count - start
            if not open_collections and anchor_sizes[anchor] > 1:
                return
        if count > _MAX_VALUES or len(open_collections) > MAX_NESTING:
            raise CalibrationError(_TOO_MANY if count > _MAX_VALUES else _TOO_DEEP)


def _parse_xml(text: str) -> Any:
    if "<!ENTITY" in text:
        raise CalibrationError("It declares XML entities, which are not read. Write them out.")
    if text.count("<") > 2 * _MAX_VALUES or text.count("=") > _MAX_VALUES:
        raise CalibrationError(_TOO_MANY)
    return _from_xml(ElementTree.fromstring(text.lstrip()))


def _from_xml(element: ElementTree.Element) -> Any:
    return {child.tag: _from_xml(child) for child in element} or (element.text or "").strip()


def parse_npz(content: bytes) -> Document:
    """Read an archive's small arrays. Large ones and pickled objects are skipped."""
    values = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if len(entries := archive.infolist()) > _MAX_NPZ_ENTRIES:
                raise CalibrationError(
                    f"It is over the limit of {_MAX_NPZ_ENTRIES} arrays. Save only the calibration."
                )
            for entry in entries:
                # NumPy writes only these two methods, and the others can expand without bound.
                is_bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if is_bounded and entry.file_size <= _MAX_NPZ_ENTRY_BYTES:
                    with archive.open(entry) as file:
                        stored = file.read(_MAX_NPZ_ENTRY_BYTES)
                    values[entry.filename.removesuffix(".npy")] = _small_array(stored)
    except CalibrationError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as cause:
        raise CalibrationError("It is not a complete npz file. Copy it again.") from cause
    return Document(values)


def _small_array(stored: bytes) -> Any:
    with suppress(*NPY_ERRORS):
        array = np.lib.format.read_array(io.BytesIO(stored))
        if array.size <= _MAX_NUMBERS and array.dtype.kind != "V":
            return array.ravel().tolist() if array.ndim else array.item()
    return None
