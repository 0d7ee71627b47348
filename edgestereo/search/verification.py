"""Training candidates briefly, to pick a winner by its error and to test the proxies."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from edgestereo.errors import ModelError
from edgestereo.search.ranking import Ranked, rank_candidates
from edgestereo.search.short_runs import Budget, ShortRuns
from edgestereo.search.study import Search
from edgestereo.training.run_folder import FolderBusyError

log = logging.getLogger(__name__)

_KEY = "verified:"
_MIN_CORRELATED = 4


class VerificationResult(NamedTuple):
    bad_percent: float
    epe_px: float
    steps: int


Results = dict[int, VerificationResult]  # by candidate number


def verify(search: Search, top: int, spread: int, runs: ShortRuns) -> None:
    """Train the `top` candidates, the starting network, and `spread` more from all ranks.

    Workers share the job: each skips what is done or is being trained by another.
    """
    ranked = [each.candidate for each in rank_candidates(search.candidates())]
    start = [each for each in search.candidates() if each.genes == search.family.start]
    ranks = np.linspace(len(ranked) - 1, 0, spread, endpoint=False).round().astype(int)
    chosen = {each.number: each for each in ranked[:top] + start + [ranked[i] for i in ranks[::-1]]}
    for place, (number, candidate) in enumerate(chosen.items(), 1):
        if number in verification_results(search, runs.budget):
            continue
        log.info("Verifying candidate %d (%d of %d)", number, place, len(chosen))
        try:
            _, state = runs.train(f"{runs.budget}/{number}", search.spec_of(candidate))
        except FolderBusyError:
            continue
        except ModelError as cause:
            log.warning("Candidate %d is left out. %s", number, cause)
            continue
        metrics = state.validations[-1]
        result = VerificationResult(metrics["bad_percent"], metrics["epe_px"], state.steps)
        search.study.set_user_attr(f"{_KEY}{runs.budget}:{number}", result._asdict())
        search.study.set_user_attr(_KEY, runs.budget.model_dump())


def last_budget(search: Search) -> Budget | None:
    stored = search.study.user_attrs.get(_KEY)
    return stored and Budget.model_validate(stored)


def verification_results(search: Search, budget: Budget | None) -> Results:
    """Return the results of one budget. Runs of different lengths are never compared."""
    prefix = f"{_KEY}{budget}:"
    return {
        int(key.removeprefix(prefix)): VerificationResult(**stored)
        for key, stored in search.study.user_attrs.items()
        if key.startswith(prefix)
    }


def correlations(ranking: Sequence[Ranked], results: Results) -> dict[str, float]:
    """Return each predictor's Spearman correlation with the bad rate, where -1 is perfect."""
    trained = [each for each in ranking if each.candidate.number in results]
    errors = [results[each.candidate.number].bad_percent for each in trained]
    if len(errors) < _MIN_CORRELATED or len(set(errors)) == 1:
        return {}
    predictors: dict[str, Sequence[float | None]] = {
        "rank_score": [each.rank_score for each in trained],
        "score": [each.candidate.score for each in trained],
        "parameters": [each.candidate.parameters for each in trained],
    }
    varying = {name: values for name, values in predictors.items() if len(set(values)) > 1}
    return {name: round(float(spearmanr(each, errors)[0]), 3) for name, each in varying.items()}
