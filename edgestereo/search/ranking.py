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
    proxies: Proxies | None  # None for one that was over a budget
    score: float | None  # Equation 8


class Ranked(NamedTuple):
    candidate: Candidate
    rank_score: float  # Equation 9


def combined_score(proxies: Proxies, cost: float) -> float:
    """Equations 7 and 8. A sum that has no logarithm ranks last."""
    total = sum(proxies)
    return math.log(total) - math.log(cost) if total > 0 else -math.inf


def rank_candidates(candidates: Sequence[Candidate]) -> list[Ranked]:
    """Best first. As in AZ-NAS, each proxy is ranked alone, and one poor rank weighs most."""
    scored = [each for each in candidates if each.proxies]
    if not scored:
        return []
    ranks = rankdata([each.proxies for each in scored], axis=0)
    rank_scores = np.log(ranks / len(scored)).sum(1).tolist()
    return sorted(map(Ranked, scored, rank_scores), key=lambda each: -each.rank_score)
