import copy

import pytest
import torch

from edgestereo.training.muon import Muon, StackedMuon, orthogonalise
from edgestereo.training.recipe import OptimizerRecipe
from tests.training.support import Operations


def test_the_update_is_nearly_orthogonal():
    matrix = torch.randn(40, 8, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9)
    assert torch.linalg.svdvals(orthogonalise(matrix)) == pytest.approx([1] * 8, abs=0.35)


def test_the_stacked_update_is_the_plain_one_and_either_resumes_the_other():
    torch.manual_seed(0)
    shapes = [(16, 3, 3, 3), (48, 8, 1, 1), (1, 16, 1, 1), (40, 24, 3, 3), (64, 64), (70, 9, 3, 3)]
    first = [torch.randn(shape) for shape in shapes]
    first[3] = first[3].contiguous(memory_format=torch.channels_last)
    plain, stacked = copy.deepcopy(first), copy.deepcopy(first)
    recipe = OptimizerRecipe(learning_rate=0.1)
    muons = Muon(plain, recipe), StackedMuon(stacked, recipe)
    for step in range(4):
        for index, pair in enumerate(zip(plain, stacked, strict=True)):
            gradient = torch.randn_like(pair[0]) * 10.0**-index
            for weight in pair:
                weight.grad = None if index == step else gradient.clone()
        for muon in muons:
            muon.step()
        torch.testing.assert_close(stacked, plain, rtol=0, atol=1e-5)
        states = [copy.deepcopy(muon.state_dict()) for muon in muons]
        torch.testing.assert_close(*(each["state"] for each in states))
        for muon, state in zip(muons, states[::-1], strict=True):
            muon.load_state_dict(state)
    assert all(
        (after - before).abs().max() > 0.01 for after, before in zip(stacked, first, strict=True)
    )


def test_more_matrices_take_the_stacked_update_no_more_operations():
    def count(matrices):
        weights = [torch.ones(8, 8 + index) for index in range(matrices)]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        (muon := StackedMuon(weights, OptimizerRecipe())).step()
        with Operations() as seen:
            muon.step()
        return seen.counts.total()

    assert count(20) == count(2)
