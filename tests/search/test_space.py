from itertools import pairwise

import numpy as np
import pytest

from edgestereo.formats.arrays import Size
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import PRESETS
from edgestereo.search.space import FAMILIES
from edgestereo.search.study import proxy_batch


@pytest.mark.parametrize("name", FAMILIES)
def test_any_genes_make_a_network_that_runs_and_uses_every_weight(name):
    family, rng = FAMILIES[name], np.random.default_rng(0)
    for _ in range(4):
        genes = {key: each[rng.integers(len(each))] for key, (_, each) in family.genes.items()}
        network = StereoNetwork(family.build(genes))
        result = network.training_outputs(proxy_batch("noise", Size(64, 64), seed=0), 2)
        outputs = [*result.estimates_px, *(each.logits for each in result.match_logits)]
        outputs += result.confidence_logits or []
        sum(each.sum() for each in outputs).backward()
        assert not [name for name, each in network.named_parameters() if each.grad is None]


def test_raft_stereo_is_a_point_of_the_papers_space():
    family = FAMILIES["raft-stereo"]
    assert family.build(family.start) == PRESETS["raft-stereo"].with_iterations(10)
    assert all(start in choices for f in FAMILIES.values() for start, choices in f.genes.values())
    assert all(a < b for a, b in pairwise(family.genes["gru.width0"][1]))
