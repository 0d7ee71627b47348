import numpy as np
import pytest

from edgestereo.retrieval.descriptors import distances
from edgestereo.retrieval.scores import precisions_at_hits, score_retrieval


def test_mean_average_precision_on_a_worked_example():
    assert precisions_at_hits(np.array([1, 0, 1, 0, 0, 1])).mean() == pytest.approx(
        (1 + 2 / 3 + 1 / 2) / 3
    )
    places, classes = np.array([[0], [1], [3], [7], [20]]), np.array([0, 1, 0, 1, 2])
    scores = score_retrieval(places, classes, lambda a, b: distances(a, b, 1))
    # Each partner comes 2nd, 3rd, 2nd and 2nd. The fifth pair has none, and is no query.
    assert scores.mean_average_precision == pytest.approx((1 / 2 + 1 / 3 + 1 / 2 + 1 / 2) / 4)
    assert scores.precisions == pytest.approx([scores.mean_average_precision] * 20)
    constant = score_retrieval(places * 0, classes, lambda a, b: distances(a, b, 1))
    assert constant.mean_average_precision == 1 / 4
