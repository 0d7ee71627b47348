import numpy as np
import pytest

from edgestereo.retrieval import store
from edgestereo.retrieval.descriptors import distances
from edgestereo.retrieval.entries import Entry


def test_a_large_index_shortlists_and_then_ranks_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "APPROXIMATE_FROM", 1000)
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(20, 64)).repeat(110, 0) + rng.normal(0, 0.3, (2200, 64))).astype(
        "f4"
    )
    stored = store.Store(tmp_path, 2, 32, create=True)
    for rows in (range(1100), range(1100, 2100), range(2100, 2200)):
        stored.put({Entry(str(n), "", "", n, "{}", b""): vectors[n] for n in rows})
        if rows.stop < 2200:
            stored.compact()
    assert sorted(each.name for each in stored._table.list_indices()) == ["keys", "vectors_1"]
    for query_row in (5, 1500, 2150):
        exact = distances(vectors[[query_row]], vectors, 2)[0]
        found = stored.nearest(vectors[query_row], 10)
        assert [int(entry.left) for _, entry in found] == exact.argsort()[:10].tolist()
        assert [distance for distance, _ in found] == pytest.approx(np.sort(exact)[:10], abs=1e-4)
    stored.put({Entry("moved", "", "", None): vectors[5]}, replaced=["5"])
    assert (len(stored), stored.get_one("5")) == (2200, None)
    assert stored.vector("moved").tolist() == vectors[5].tolist()
    assert {entry.timestamp_s for _, entry in stored.nearest(vectors[0], 5, (-1, 2197), ["7"])} == {
        None,
        7,
        2198,
        2199,
    }
