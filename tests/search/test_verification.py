import pytest

from edgestereo.search.ranking import rank_candidates
from edgestereo.search.verification import VerificationResult, correlations
from tests.search.support import QUICK, candidate, history
from tests.support import (
    save_labelled_pairs,
    succeed,
    succeed_json,
)


def test_correlation_is_by_rank():
    ranking = rank_candidates([candidate(n, (n,) * 4, score=-(n**3)) for n in range(5)])
    verification_results = {n: VerificationResult(100 / (n + 1), 1, 1) for n in range(5)}
    assert correlations(ranking, verification_results) == {
        "rank_score": -1,
        "score": 1,
        "parameters": -1,
    }


def test_a_constant_has_no_correlation():
    ranking = rank_candidates([candidate(n, (1,) * 4) for n in range(5)])
    assert correlations(ranking, {n: VerificationResult(n, 1, 1) for n in range(5)}) == {
        "parameters": 1
    }
    assert correlations(ranking, dict.fromkeys(range(5), VerificationResult(9, 1, 1))) == {}


@pytest.mark.slow
def test_verifying_picks_by_error_and_includes_the_starting_network(tmp_path):
    save_labelled_pairs(tmp_path / "pairs", count=1)
    options = "--inputs", tmp_path / "pairs", "--trials", 4, "--verify", 1, "--verify-spread", 1
    arguments = "search", *QUICK, *options, "--verify-steps", 1, "-o", tmp_path
    report = succeed_json(*arguments)
    trained = {row["trial"]: float(row["bad_percent"]) for row in history(tmp_path) if row["steps"]}
    assert {"0", str(report["best_by_rank"]["trial"])} <= trained.keys()
    assert str(report["winner"]["trial"]) == min(trained, key=trained.get)
    assert "Verifying" not in succeed(*arguments).stderr
