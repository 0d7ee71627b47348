import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.models.loading import load_model
from edgestereo.retrieval import descriptors
from edgestereo.retrieval.descriptors import distances
from tests.retrieval.support import TINY_MODEL
from tests.support import shifted_pair


def test_a_distance_sums_the_euclidean_distances_of_its_parts():
    query, stored = np.array([[3, 4, 5, 12]]), np.zeros((1, 4))
    assert [distances(query, stored, parts).item() for parts in (2, 1)] == [18, math.sqrt(194)]


def test_threads_that_start_together_share_one_session(monkeypatch):
    sessions, both_inside, real = [], threading.Barrier(2), descriptors.Session

    def open_session(*arguments, **options):
        with suppress(threading.BrokenBarrierError):
            both_inside.wait(0.3)
        sessions.append(real(*arguments, **options))
        return sessions[-1]

    monkeypatch.setattr(descriptors, "Session", open_session)
    extract = descriptors.PairDescriptorExtractor(load_model(TINY_MODEL), "onnxruntime", None, None)
    greys = [np.full((32, 64, 3), level, np.uint8) for level in (51, 102)]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(extract, greys, greys))
    assert len(sessions) == 1
    assert [each.mean() for each in found] == pytest.approx([0.2, 0.4])


def test_a_closed_extractor_opens_no_session():
    extract = descriptors.PairDescriptorExtractor(load_model(TINY_MODEL), "onnxruntime", None, None)
    extract.close()
    with pytest.raises(InputError, match="closed"):
        extract(*shifted_pair())
