import math

import pytest

from edgestereo.search.proxies import (
    Proxies,
)
from edgestereo.search.ranking import combined_score, rank_candidates
from tests.search.support import candidate


def test_equation_8():
    assert combined_score(Proxies(10, -1, -2, 9), 4) == pytest.approx(math.log(4))
    assert combined_score(Proxies(1, -1, -9, 9), 4) == -math.inf


def test_the_ranking_prefers_all_round_merit_and_leaves_out_what_is_over_budget():
    all_proxies = [(9, 9, 0, 0), (5, 5, 5, 5), None, (0, 0, 1, 9)]
    ranking = rank_candidates([candidate(*each) for each in enumerate(all_proxies)])
    assert [each.candidate.number for each in ranking] == [1, 0, 3]
    assert ranking[0].rank_score == pytest.approx(3 * math.log(2 / 3))
