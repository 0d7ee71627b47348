"""Regularised evolution (Real et al., AAAI 2019)."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.random import Generator

from edgestereo.search.ranking import Candidate
from edgestereo.search.space import Family, Genes

POPULATION, TOURNAMENT = 50, 10
_EASING = 0.8


def _any_of(rng: Generator, choices: Sequence[Any]) -> Any:
    return choices[int(rng.integers(len(choices)))]


class Evolution:
    """A candidate depends on the seed, its number and the history alone, so a search resumes."""

    def __init__(self, family: Family, seed: int) -> None:
        self._family, self._seed = family, seed
        self._spec_hashes: dict[int, int] = {}

    def propose(self, number: int, history: Sequence[Candidate]) -> Genes:
        """The starting network comes first, and no network comes twice."""
        if number == 0:
            return self._family.start
        rng = np.random.default_rng([self._seed, number])
        for each in history:
            if each.number not in self._spec_hashes:
                self._spec_hashes[each.number] = hash(self._family.build(each.genes))
        scored = [each for each in history if each.proxies]
        if len(scored) < POPULATION:
            genes = self._founder(rng, history)
        else:
            # Only the youngest breed, so a lucky score does not rule for ever.
            rivals = [scored[-1 - age] for age in rng.choice(POPULATION, TOURNAMENT, replace=False)]
            genes = max(rivals, key=lambda each: each.score or 0).genes
        while hash(self._family.build(genes)) in self._spec_hashes.values():
            genes = self._mutated(rng, genes)
        return genes

    def _founder(self, rng: Generator, history: Sequence[Candidate]) -> Genes:
        """At random; but each refusal in a row sets more genes to their cheapest choice."""
        refusals = len(list(takewhile(lambda each: not each.proxies, reversed(history))))
        return {
            name: _any_of(rng, choices) if rng.random() < _EASING**refusals else choices[0]
            for name, choices in self._family.choices.items()
        }

    def _mutated(self, rng: Generator, genes: Genes) -> Genes:
        """One gene that has an effect takes another choice."""
        names, parent = list(self._family.choices), self._family.build(genes)
        while True:
            name = _any_of(rng, names)
            child = {**genes, name: _any_of(rng, self._family.choices[name])}
            if self._family.build(child) != parent:
                return child
