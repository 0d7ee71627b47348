"""Proxies, scores and evolution, against answers that can be worked out by hand."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from edgestereo.formats.arrays import Size
from edgestereo.network.architecture_file import read_architecture_file
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import PRESETS, realtime_variant
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search.evolution import POPULATION, Evolution
from edgestereo.search.iterations import Tried, pick_counts
from edgestereo.search.proxies import (
    BlockPass,
    Proxies,
    encoder_chains,
    entropy,
    measure_proxies,
    proxies_of,
    trainability,
)
from edgestereo.search.ranking import Candidate, combined_score, rank_candidates
from edgestereo.search.space import FAMILIES
from edgestereo.search.study import proxy_batch
from edgestereo.search.verification import Verdict, correlations
from tests.support import ROOT, TINY_ARCHITECTURE


def noise(channels):
    torch.manual_seed(0)
    return torch.randn(2, channels, 128, 128, requires_grad=True)


def through(function, given):
    return BlockPass(given, function(given))


def test_entropy_counts_the_directions_that_features_use():
    assert entropy(noise(8) + 5) == pytest.approx(math.log(8), abs=0.01)
    assert entropy(noise(2).repeat(1, 4, 1, 1)) == pytest.approx(math.log(2), abs=0.01)
    uneven = noise(2) * torch.tensor([1, 3**0.5]).view(1, 2, 1, 1)
    assert entropy(uneven) == pytest.approx(
        -0.25 * math.log(0.25) - 0.75 * math.log(0.75), abs=0.01
    )
    assert entropy(torch.zeros(1, 4, 8, 8)) == 0


@pytest.mark.parametrize(
    ("function", "score"),
    [
        (lambda x: x * 1, 0),
        (lambda x: x * 4, 2 - 4 - 1 / 4),
        (lambda x: x / 4, 2 - 4 - 1 / 4),
        (lambda x: x[..., ::2, ::2], 0),
        # Four inputs get a quarter each: the singular value is sqrt(4) / 4.
        (lambda x: F.avg_pool2d(x, 2), 2 - 0.5 - 2),
    ],
)
def test_trainability_is_zero_where_gradients_keep_their_size(function, score):
    assert trainability(through(function, noise(2))) == pytest.approx(score, abs=0.06)


def test_no_step_leads_from_one_encoder_to_the_other():
    def chain(*ranks):
        return [through(lambda x: x * 1, noise(rank)) for rank in ranks]

    found = proxies_of([chain(2, 8), chain(2, 4, 12)], flops=1e9)
    assert found == pytest.approx((math.log(2 * 8 * 2 * 4 * 12), math.log(2), 0, 9), abs=0.02)


def test_complexity_counts_the_multiplications_and_additions_of_one_pair():
    def flops(width):
        layers = [{"kind": "conv", "width": 8, "stride": 2}]
        features = TINY_ARCHITECTURE["features"] | {
            "trunk": {"stem": {"kind": "contrast", "width": 8}, "layers": layers},
            "head_layers": [{"kind": "conv", "width": 8}] * width,
        }
        spec = ArchitectureSpec.model_validate(TINY_ARCHITECTURE | {"features": features})
        views = proxy_batch("noise", Size(64, 64), seed=0)
        return 10 ** measure_proxies(StereoNetwork(spec), views, 1600, seed=0).complexity

    views, cells, weights = 2, 1600 / 4**2, 8 * 8 * 3 * 3
    assert flops(2) - flops(1) == pytest.approx(2 * views * cells * weights)


def test_the_chains_are_whole_blocks():
    assert [len(each) for each in encoder_chains(StereoNetwork(PRESETS["raft-stereo"]))] == [7, 11]


def test_equation_8():
    assert combined_score(Proxies(10, -1, -2, 9), 4) == pytest.approx(math.log(4))
    assert combined_score(Proxies(1, -1, -9, 9), 4) == -math.inf


def candidate(number, proxies, score=0.0, genes=None):
    return Candidate(number, genes, 1000 + number, None, proxies and Proxies(*proxies), score)


def test_the_ranking_prefers_all_round_merit_and_leaves_out_what_is_over_budget():
    all_proxies = [(9, 9, 0, 0), (5, 5, 5, 5), None, (0, 0, 1, 9)]
    ranking = rank_candidates([candidate(*each) for each in enumerate(all_proxies)])
    assert [each.candidate.number for each in ranking] == [1, 0, 3]
    assert ranking[0].rank_score == pytest.approx(3 * math.log(2 / 3))


def test_correlation_is_by_rank():
    ranking = rank_candidates([candidate(n, (n,) * 4, score=-(n**3)) for n in range(5)])
    verdicts = {n: Verdict(100 / (n + 1), 1, 1) for n in range(5)}
    assert correlations(ranking, verdicts) == {"rank_score": -1, "score": 1, "parameters": -1}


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


@pytest.mark.parametrize("name", FAMILIES)
def test_any_genes_make_a_network_that_runs_and_uses_every_weight(name):
    family, rng = FAMILIES[name], np.random.default_rng(0)
    for _ in range(4):
        genes = {key: each[rng.integers(len(each))] for key, each in family.choices.items()}
        network = StereoNetwork(family.build(genes))
        trace = network.trace(proxy_batch("noise", Size(64, 64), seed=0), 2)
        outputs = [*trace.estimates_px, *(each.logits for each in trace.match_logits)]
        outputs += trace.confidence_logits or []
        sum(each.sum() for each in outputs).backward()
        assert not [name for name, each in network.named_parameters() if each.grad is None]


def test_raft_stereo_is_a_point_of_the_papers_space():
    family = FAMILIES["raft-stereo"]
    assert family.build(family.start) == PRESETS["raft-stereo"].with_iterations(10)
    assert realtime_variant(PRESETS["raft-stereo"]) == PRESETS["raft-stereo-rt"]
    assert all(each.start[g] in each.choices[g] for each in FAMILIES.values() for g in each.start)
    assert all(a < b for a, b in pairwise(family.choices["gru.width0"]))


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_a_shipped_network_is_its_familys_start_with_the_changes_that_it_states(name):
    found = read_architecture_file(ROOT / f"edgestereo/network/searched/{name}.json")
    family, changed = FAMILIES[name], found.found_by["changed_genes"]
    assert changed.keys() <= family.choices.keys()
    spec = family.build(family.start | changed)
    assert spec.with_iterations(PRESETS[name].stage_iterations()) == PRESETS[name]


def test_the_fastest_of_the_nearly_best_counts_is_picked():
    figures = [(20, 5), (10.1, 8), (10, 9), (10.5, 7)]
    history = [Tried(n, (1,), (n,), bad, 1, ms) for n, (bad, ms) in enumerate(figures)]
    assert (pick_counts(history, None).trial, pick_counts(history, 7.5).trial) == (1, 3)
