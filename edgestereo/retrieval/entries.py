"""What an index keeps of each pair, besides its descriptor."""

import hashlib
import json
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Image, Size, size_of
from edgestereo.retrieval.descriptors import resize_view

log = logging.getLogger(__name__)

_THUMBNAIL_PX, _MAX_FIELDS_BYTES = 256, 2**16


class Entry(NamedTuple):
    left: str  # an absolute path, or the name under which arrays were added
    right: str
    digest: str  # of the pixels, to tell when a file has changed
    timestamp_s: float
    fields: str  # JSON
    thumbnail: bytes  # the left view, as JPEG


def absolute_name(path: str | os.PathLike[str]) -> str:
    """Return a path as an index stores it: links to folders are resolved, links to files not."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100
    return str(whole.resolve() if whole.is_dir() else whole.parent.resolve() / whole.name)


def check_timestamp(timestamp_s: float) -> float:
    if not math.isfinite(timestamp_s):
        raise InputError(f"The timestamp is {timestamp_s}. Give a number of seconds.")
    return float(timestamp_s)


def encode_thumbnail(view: Image) -> bytes:
    scale = min(1, _THUMBNAIL_PX / max(size_of(view)))
    small = resize_view(view, Size(*(max(1, round(side * scale)) for side in size_of(view))))
    return cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()


def _encode_fields(fields: Mapping[str, Any]) -> str:
    try:
        text = json.dumps(dict(fields), allow_nan=False, default=lambda each: each.tolist())
    except (TypeError, ValueError, AttributeError) as cause:
        raise InputError("The fields must be text, finite numbers, lists and dicts.") from cause
    if len(text) > _MAX_FIELDS_BYTES:
        raise InputError("The fields are over 64 kB. Store a file's name in their place.")
    return text


def make_entry(
    names: tuple[str, str],
    views: tuple[Image, Image],
    timestamp_s: float | None,
    fields: Mapping[str, Any] | None,
    stored: Entry | None,
    default_timestamp_s: float,
) -> Entry:
    """Return a pair's entry. Fields and a time that are not given are kept from `stored`."""
    digest = hashlib.sha256(views[0].tobytes() + views[1].tobytes()).hexdigest()
    if stored is None or (stored.digest != digest and stored.fields == "{}"):
        stored = Entry(*names, digest, default_timestamp_s, "{}", encode_thumbnail(views[0]))
    elif stored.digest != digest:
        stored = stored._replace(digest=digest, thumbnail=encode_thumbnail(views[0]))
        if fields is None:
            log.warning("%s has new pixels. It keeps its fields and their time.", names[0])
    text = stored.fields if fields is None else _encode_fields(fields)
    timestamp_s = stored.timestamp_s if timestamp_s is None else check_timestamp(timestamp_s)
    return stored._replace(right=names[1], timestamp_s=timestamp_s, fields=text)
