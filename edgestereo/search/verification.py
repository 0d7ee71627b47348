"""Training some candidates briefly, to pick by error and to test whether the scores predict it."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from edgestereo.errors import ModelError
from edgestereo.search.ranking import Candidate, Ranked
from edgestereo.search.short_runs import Budget, ShortRuns
from edgestereo.search.study import Search
from edgestereo.training.run_folder import FolderBusyError

log = logging.getLogger(__name__)

_KEY = "verified:"
_MIN_CORRELATED = 4


class Verdict(NamedTuple):
    bad_percent: float
    epe_px: float
    steps: int


def choose_for_training(
    search: Search, ranking: Sequence[Ranked], top: int, spread: int
) -> list[Candidate]:
    """The top ones, the starting network even if over budget, and an even spread of the rest."""
    ranked = [each.candidate for each in ranking]
    start = [each for each in search.candidates() if each.genes == search.family.start]
    places = np.linspace(len(ranked) - 1, 0, spread, endpoint=False).round().astype(int)
    chosen = ranked[:top] + start + [ranked[place] for place in places[::-1]]
    return list({each.number: each for each in chosen}.values())


def verify(search: Search, candidates: Sequence[Candidate], runs: ShortRuns) -> None:
    """Several workers share the work: each skips what is done, or being trained by another."""
    for place, candidate in enumerate(candidates, 1):
        if candidate.number in verdicts(search, runs.budget):
            continue
        log.info("Verifying candidate %d (%d of %d)", candidate.number, place, len(candidates))
        try:
            state = runs.train(f"{runs.budget}/{candidate.number}", search.spec_of(candidate))
        except FolderBusyError:
            continue
        except ModelError as cause:
            log.warning("Candidate %d is left out. %s", candidate.number, cause)
            continue
        figures = state.validations[-1]
        verdict = Verdict(figures["bad_percent"], figures["epe_px"], state.steps)
        search.study.set_user_attr(f"{_KEY}{runs.budget}:{candidate.number}", verdict._asdict())
        search.study.set_user_attr(_KEY, runs.budget.model_dump())


def last_budget(search: Search) -> Budget | None:
    stored = search.study.user_attrs.get(_KEY)
    return stored and Budget.model_validate(stored)


def verdicts(search: Search, budget: Budget | None) -> dict[int, Verdict]:
    """By candidate. Runs of different lengths are never compared."""
    prefix = f"{_KEY}{budget}:"
    return {
        int(key.removeprefix(prefix)): Verdict(**stored)
        for key, stored in search.study.user_attrs.items()
        if key.startswith(prefix)
    }


def correlations(ranking: Sequence[Ranked], found: Mapping[int, Verdict]) -> dict[str, float]:
    """Spearman's, with the bad rate: -1 means that a higher value always trained better."""
    trained = [each for each in ranking if each.candidate.number in found]
    if len(trained) < _MIN_CORRELATED:
        return {}
    errors = [found[each.candidate.number].bad_percent for each in trained]
    predictors = {
        "rank_score": [each.rank_score for each in trained],
        "score": [each.candidate.score for each in trained],
        "parameters": [each.candidate.parameters for each in trained],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found_rho = {name: float(spearmanr(each, errors)[0]) for name, each in predictors.items()}
    return {name: round(rho, 3) for name, rho in found_rho.items() if not math.isnan(rho)}
