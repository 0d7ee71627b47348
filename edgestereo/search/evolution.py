"""Regularised evolution (Real et al., AAAI 2019)."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.random_values import one_of
from edgestereo.search.ranking import Candidate
from edgestereo.search.space import Family, Genes

POPULATION, TOURNAMENT = 50, 10
_BACKOFF = 0.8


class Evolution:
    """Proposals depend only on the seed, their number and the history, so a search can resume."""

    def __init__(self, family: Family, seed: int) -> None:
        self._family, self._seed = family, seed
        self._spec_hashes: dict[int, int] = {}

    def propose(self, number: int, history: Sequence[Candidate]) -> Genes:
        """Return the genes of a network not yet tried. Number 0 is the family's starting one."""
        if number == 0:
            return self._family.start
        rng = np.random.default_rng([self._seed, number])
        for each in history:
            if each.number not in self._spec_hashes:
                self._spec_hashes[each.number] = hash(self._family.build(each.genes))
        scored = [each for each in history if each.proxies]
        if len(scored) < POPULATION:
            genes = self._random_genes(rng, history)
        else:
            # Only recent candidates are parents, so that one lucky score cannot dominate.
            ages = rng.choice(POPULATION, TOURNAMENT, replace=False)
            genes = max((scored[-1 - age] for age in ages), key=lambda each: each.score or 0).genes
        while hash(self._family.build(genes)) in self._spec_hashes.values():
            genes = self._mutate(rng, genes)
        return genes

    def _random_genes(self, rng: Generator, history: Sequence[Candidate]) -> Genes:
        """Draw random genes. Each rejection in a row sets more to their cheapest choice."""
        rejections = len(list(takewhile(lambda each: not each.proxies, reversed(history))))
        return {
            name: one_of(rng, choices) if rng.random() < _BACKOFF**rejections else choices[0]
            for name, (_, choices) in self._family.genes.items()
        }

    def _mutate(self, rng: Generator, genes: Genes) -> Genes:
        """Change one gene, in a way that changes the network."""
        names, parent = list(self._family.genes), self._family.build(genes)
        while True:
            name = one_of(rng, names)
            _, choices = self._family.genes[name]
            child = {**genes, name: one_of(rng, choices)}
            if self._family.build(child) != parent:
                return child
