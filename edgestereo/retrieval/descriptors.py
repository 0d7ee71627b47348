"""Describing pairs on any back end, and the distance between descriptors."""

import threading

import cv2
import numpy as np

from edgestereo.errors import ModelError
from edgestereo.export.engine import BuildProgress
from edgestereo.export.models import Model
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.runtime.backends.base import Backend, Job
from edgestereo.runtime.backends.choice import choose_backend


def stretched(view: Array, size: Size) -> Array:
    if size_of(view) == size:
        return view
    shrinking = view.shape[1] > size.width
    return cv2.resize(view, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def distances(queries: Array, stored: Array, parts: int) -> Array:
    """Equations 3, 5 and 7: each part's Euclidean distance, summed. (Q, N), (S, N) -> (Q, S)."""
    total = np.zeros((len(queries), len(stored)))
    # In float32, the rounding of the squares would swamp the distance of a near twin.
    for first, second in zip(
        *(np.hsplit(x.astype(float), parts) for x in (queries, stored)), strict=True
    ):
        squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
        total += np.sqrt(np.maximum(squares, 0))
    return total


class PairDescriber:
    """The network is loaded by the first pair. Any thread may call."""

    def __init__(
        self, model: Model, backend: str, precision: str | None, progress: BuildProgress | None
    ) -> None:
        self._model, self._size = model, model.descriptor_spec.size
        self._wishes, self._progress = (backend, precision), progress
        self._backend: Backend | None = None
        self._lock = threading.Lock()

    def __call__(self, left: Image, right: Image) -> Array:
        inputs = as_inputs(*(np.ascontiguousarray(stretched(v, self._size)) for v in (left, right)))
        with self._lock:
            if self._backend is None:
                kind, precision = choose_backend(self._model, *self._wishes)
                self._backend = kind(
                    Job(self._model, self._size, precision, progress=self._progress)
                )
            descriptor: Array = self._backend.run(inputs)["descriptor"][0].copy()
        if not np.isfinite(descriptor).all():
            raise ModelError(f"{self._model.name} gave values that are not finite. Use fp32.")
        return descriptor

    def close(self) -> None:
        with self._lock:
            backend, self._backend = self._backend, None
            if backend:
                backend.close()
