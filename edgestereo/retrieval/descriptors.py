"""Extracting a pair's global descriptor on any back end, and the distance between descriptors."""

import threading
from functools import partial

import cv2
import numpy as np

from edgestereo.errors import InputError
from edgestereo.export.engine import BuildProgress
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.models.base import Model
from edgestereo.runtime.session import Session


def resize_view(view: Array, size: Size) -> Array:
    if size_of(view) == size:
        return view
    shrinking = view.shape[1] > size.width
    return cv2.resize(view, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def distances(queries: Array, stored: Array, parts: int) -> Array:
    """Sum the parts' Euclidean distances (Equations 3, 5 and 7): (Q, N), (S, N) -> (Q, S)."""
    total = np.zeros((len(queries), len(stored)))
    # In float32, the rounding of the squares would swamp the distance of a near duplicate.
    for first, second in zip(
        *(np.hsplit(x.astype(float), parts) for x in (queries, stored)), strict=True
    ):
        squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
        total += np.sqrt(np.maximum(squares, 0))
    return total


class PairDescriptorExtractor:
    """Maps two RGB views to their descriptor. Any thread may call it.

    The first call chooses the back end, so that an index can be opened and edited without one.
    """

    def __init__(
        self, model: Model, backend: str, precision: str | None, progress: BuildProgress | None
    ) -> None:
        self._size, self._lock, self._closed = model.descriptor_spec.size, threading.Lock(), False
        self._open = partial(Session, model, backend, precision, progress=progress)
        self._session: Session | None = None

    def __call__(self, left: Image, right: Image) -> Array:
        views = (np.ascontiguousarray(resize_view(each, self._size)) for each in (left, right))
        with self._lock:
            if self._closed:
                raise InputError("The index is closed. Open it again.")
            session = self._session = self._session or self._open()
        return np.asarray(session.run(as_inputs(*views))["descriptor"][0])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._session:
                self._session.close()
