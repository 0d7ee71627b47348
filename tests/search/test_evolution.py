import numpy as np

from edgestereo.search.evolution import POPULATION, Evolution
from edgestereo.search.space import FAMILIES
from tests.search.support import candidate


def test_evolution_climbs_never_repeats_and_forgets_the_old():
    family = FAMILIES["zero-rt"]
    evolution, history = Evolution(family, seed=1), []
    for number in range(POPULATION + 120):
        genes = evolution.propose(number, history)
        # The oldest candidate has a score that none can reach.
        score = list(genes.values()).count("ghost") if number else 99
        history.append(candidate(number, (1,) * 4, score, genes))
    scores = [each.score for each in history]
    assert np.mean(scores[-20:]) > np.mean(scores[1:POPULATION]) + 2
    assert len({family.build(each.genes) for each in history}) == len(history)
