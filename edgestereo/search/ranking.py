"""Candidates, their combined score, and the final ranking."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from edgestereo.search.proxies import Proxies
from edgestereo.search.space import Genes


class Candidate(NamedTuple):
    number: int
    genes: Genes
    parameters: int
    latency_ms: float | None
    proxies: Proxies | None  # None if it was over budget
    score: float | None  # Equation 8


class Ranked(NamedTuple):
    candidate: Candidate
    rank_score: float  # Equation 9


def combined_score(proxies: Proxies, cost: float) -> float:
    """Return ln(sum of the proxies) - ln(cost), or -inf if undefined (Equations 7 and 8)."""
    total = sum(proxies)
    return math.log(total) - math.log(cost) if total > 0 else -math.inf


def rank_candidates(candidates: Sequence[Candidate]) -> list[Ranked]:
    """Sort best first by the sum of each proxy's log rank, which punishes any one poor rank."""
    scored = [each for each in candidates if each.proxies]
    ranks = rankdata([each.proxies for each in scored], axis=0)
    rank_scores = np.log(ranks / len(scored)).sum(1).tolist()
    return sorted(map(Ranked, scored, rank_scores), key=lambda each: -each.rank_score)
