"""The proxies, against answers that follow from their equations."""

import math

import pytest
import torch
import torch.nn.functional as F

from edgestereo.formats.arrays import Size
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import PRESETS
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search.proxies import (
    Activations,
    compute_proxies,
    encoder_chains,
    entropy,
    measure_proxies,
    trainability,
)
from edgestereo.search.study import proxy_batch
from tests.support import TINY_ARCHITECTURE


def noise(channels):
    torch.manual_seed(0)
    return torch.randn(2, channels, 128, 128, requires_grad=True)


def through(function, given):
    return Activations(given, function(given))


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

    found = compute_proxies([chain(2, 8), chain(2, 4, 12)], flops=1e9)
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
