"""Mean average precision, and precision against recall."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array

RECALLS = np.linspace(0.05, 1, 20)
_QUERIES_AT_ONCE = 256


class RetrievalScores(NamedTuple):
    mean_average_precision: float
    precisions: list[float]  # at RECALLS


def precisions_at_hits(relevant: Array) -> Array:
    """Return the precision at each hit of a ranked list. Their mean is the AP (Equations 9-10)."""
    ranks = np.flatnonzero(relevant) + 1
    return np.arange(1, len(ranks) + 1) / ranks


def score_retrieval(
    descriptors: Array, classes: Array, distances: Callable[[Array, Array], Array]
) -> RetrievalScores:
    """Compute mAP (Equation 8), with each pair as a query against all the others."""
    averages, curves = [], []
    for start in range(0, len(classes), _QUERIES_AT_ONCE):
        batch = distances(descriptors[start : start + _QUERIES_AT_ONCE], descriptors)
        for query, row in enumerate(batch, start):
            relevant = classes == classes[query]
            # Ties rank wrong pairs first, so that a constant descriptor gains nothing.
            order = np.lexsort((relevant, row))
            if len(precisions := precisions_at_hits(relevant[order[order != query]])):
                averages.append(precisions.mean())
                curves.append(precisions[np.ceil(RECALLS * len(precisions) - 1e-9).astype(int) - 1])
    if not averages:
        raise InputError("No class has two test pairs. Give more frames, variants or test_share.")
    return RetrievalScores(float(np.mean(averages)), np.mean(curves, axis=0).tolist())
