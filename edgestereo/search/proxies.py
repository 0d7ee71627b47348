"""The four zero-shot proxies of AZ-NAS (Lee and Ham, CVPR 2024), from one forward pass."""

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


class Activations(NamedTuple):
    input: Tensor
    output: Tensor


def _positions(maps: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B * H * W, C)."""
    return maps.movedim(1, -1).flatten(0, -2)


def entropy(features: Tensor) -> float:
    """Return how evenly the features spread over their principal components (Equation 1)."""
    variances = torch.linalg.eigvalsh(_positions(features.detach()).T.cov().double()).clamp(min=0)
    return float(torch.special.entr(variances / variances.sum().clamp(min=1e-30)).sum())


def trainability(block: Activations) -> float:
    """Return 0 if a block keeps a gradient's size, and less otherwise (Equations 4 and 5)."""
    signs = torch.randint_like(block.output, 2) * 2 - 1
    (gradient,) = torch.autograd.grad(block.output, block.input, signs, retain_graph=True)
    gradient = F.pixel_unshuffle(gradient, block.input.shape[3] // block.output.shape[3])
    jacobian = _positions(gradient).T @ _positions(signs) / len(_positions(signs))
    largest = max(float(torch.linalg.matrix_norm(jacobian, 2)), 1e-6)
    return 2 - largest - 1 / largest


def compute_proxies(chains: Sequence[Sequence[Activations]], flops: float) -> Proxies:
    """Combine the blocks' scores. Blocks are compared only within one encoder's chain."""
    entropies = [[entropy(block.output) for block in chain] for chain in chains]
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
    """Reinitialise the network and score it. FLOPs are scaled to one pair of `pixels` pixels."""
    chains, activations = encoder_chains(network), {}

    def record(block: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        activations[block] = Activations(inputs[0], output)

    hooks = [block.register_forward_hook(record) for chain in chains for block in chain]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        _initialise(network)
        with FlopCounterMode(display=False) as counter:
            network.train().requires_grad_(False).training_outputs(views.clone().requires_grad_())
        for hook in hooks:
            hook.remove()
        flops = counter.get_total_flops() * pixels / (views[:, 0].numel() / 2)
        return compute_proxies([[activations[block] for block in chain] for chain in chains], flops)


def _initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_in")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
