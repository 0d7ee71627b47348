"""Describing pairs on any back end, and the distance between descriptors."""

from functools import cache

import cv2
import numpy as np

from edgestereo.export.engine import BuildProgress
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.models.base import Model
from edgestereo.runtime.session import Session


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


class PairDescriptorExtractor:
    """The network is loaded by the first pair. Any thread may call."""

    def __init__(
        self, model: Model, backend: str, precision: str | None, progress: BuildProgress | None
    ) -> None:
        self._size = model.descriptor_spec.size
        self._open = cache(lambda: Session(model, backend, precision, progress=progress))

    def __call__(self, left: Image, right: Image) -> Array:
        inputs = as_inputs(*(np.ascontiguousarray(stretched(v, self._size)) for v in (left, right)))
        descriptor: Array = self._open().run(inputs)["descriptor"][0]
        return descriptor

    def close(self) -> None:
        if self._open.cache_info().currsize:
            self._open().close()
