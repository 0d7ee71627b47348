"""The four proxies of AZ-NAS (Lee and Ham, CVPR 2024), from one batch and one forward pass."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from edgestereo.network.model import StereoNetwork


class Proxies(NamedTuple):
    expressivity: float
    progressivity: float
    trainability: float
    complexity: float


class BlockPass(NamedTuple):
    given: Tensor
    made: Tensor


def _positions(maps: Tensor) -> Tensor:
    """(B, C, H, W) -> (B * H * W, C)."""
    return maps.movedim(1, -1).flatten(0, -2)


def entropy(features: Tensor) -> float:
    """Equation 1: how evenly the features spread over their principal components."""
    variances = torch.linalg.eigvalsh(_positions(features.detach()).T.cov().double()).clamp(min=0)
    return float(torch.special.entr(variances / variances.sum().clamp(min=1e-30)).sum())


def trainability(block: BlockPass) -> float:
    """Equations 4 and 5: 0 where a block neither shrinks nor swells a gradient, else negative."""
    sent = torch.randint_like(block.made, 2) * 2 - 1
    (received,) = torch.autograd.grad(block.made, block.given, sent, retain_graph=True)
    received = F.pixel_unshuffle(received, block.given.shape[3] // block.made.shape[3])
    jacobian = _positions(received).T @ _positions(sent) / len(_positions(sent))
    largest = max(float(torch.linalg.matrix_norm(jacobian, 2)), 1e-6)
    return 2 - largest - 1 / largest


def proxies_of(chains: Sequence[Sequence[BlockPass]], flops: float) -> Proxies:
    """Each encoder is a chain of its own, so no step leads from one to the other."""
    entropies = [[entropy(block.made) for block in chain] for chain in chains]
    return Proxies(
        expressivity=sum(map(sum, entropies)),
        progressivity=min(later - first for each in entropies for first, later in pairwise(each)),
        trainability=fmean(trainability(block) for chain in chains for block in chain[1:]),
        complexity=math.log10(flops),
    )


def encoder_chains(network: StereoNetwork) -> list[list[nn.Module]]:
    features, context = network.features, network.context
    own_trunk = [context.trunk.stem, *context.trunk.layers] if context.trunk else []
    return [
        [features.trunk.stem, *features.trunk.layers, *features.head],
        [*own_trunk, *context.layers],
    ]


def measure_proxies(network: StereoNetwork, views: Tensor, pixels: int, seed: int) -> Proxies:
    """Draws new weights. FLOPs are those of one pair of `views`, scaled to so many pixels."""
    chains, passes = encoder_chains(network), {}

    def keep(block: nn.Module, given: tuple[Tensor], made: Tensor) -> None:
        passes[block] = BlockPass(given[0], made)

    hooks = [block.register_forward_hook(keep) for chain in chains for block in chain]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        _initialise(network)
        with FlopCounterMode(display=False) as counter:
            network.train().requires_grad_(False).trace(views.clone().requires_grad_())
        for hook in hooks:
            hook.remove()
        flops = counter.get_total_flops() * pixels / (views[:, 0].numel() / 2)
        return proxies_of([[passes[block] for block in chain] for chain in chains], flops)


def _initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_in")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
