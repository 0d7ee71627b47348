"""Muon for weight matrices, and AdamW for the rest."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from edgestereo.training.fast.kernels import kernels_suit
from edgestereo.training.fast.muon import newton_schulz
from edgestereo.training.recipe import OptimizerRecipe

# The quintic Newton-Schulz iteration of Jordan et al., "Muon", 2024.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 5
_UPDATE_RMS = 0.2


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    if matrix.dtype == torch.float32 and kernels_suit(matrix.device):
        return newton_schulz(matrix, _QUINTIC, _NEWTON_SCHULZ_ROUNDS)
    a, b, c = _QUINTIC
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(Optimizer):
    """`torch.optim.Muon` takes no kernels, and works in bf16, which most CPUs only emulate."""

    def __init__(self, weights: Iterable[Tensor], recipe: OptimizerRecipe) -> None:
        super().__init__(weights, {"lr": recipe.learning_rate})
        self._recipe = recipe

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            average = state["momentum"]
            average.lerp_(weight.grad, 1 - self._recipe.momentum)
            # The order of the columns does not matter, and this one needs no copy of a kernel.
            ahead = weight.grad.lerp(average, self._recipe.momentum).movedim(1, -1)
            update = orthogonalised(ahead.flatten(1))
            rate = group["lr"] * _UPDATE_RMS * math.sqrt(max(update.shape))
            weight.mul_(1 - group["lr"] * self._recipe.weight_decay)
            weight.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=rate)


def make_optimizers(network: nn.Module, recipe: OptimizerRecipe) -> dict[str, Optimizer]:
    weights, rate = list(network.parameters()), recipe.learning_rate
    if recipe.kind == "adamw":
        betas = recipe.momentum, 0.999
        return {"adamw": AdamW(weights, rate, betas, weight_decay=recipe.weight_decay, fused=True)}
    others = [each for each in weights if each.ndim <= 1]
    return {
        "muon": Muon([each for each in weights if each.ndim > 1], recipe),
        "adamw": AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0, fused=True),
    }


def learning_rate_at(progress: float, recipe: OptimizerRecipe) -> float:
    """A linear rise over the warm-up, the full rate, and a linear fall to zero over the decay."""
    if recipe.schedule == "constant":
        return recipe.learning_rate
    rise = 0.02 + progress / recipe.warm_up_share
    fall = (1 - progress) / (recipe.decay_share or 1 - recipe.warm_up_share)
    return recipe.learning_rate * max(0.0, min(rise, fall, 1.0))
