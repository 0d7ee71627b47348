"""Muon for weight matrices, and AdamW for the rest."""

from torch import nn
from torch.optim import AdamW, Optimizer

from edgestereo.training.muon import Muon, StackedMuon
from edgestereo.training.recipe import OptimizerRecipe


def make_optimizers(network: nn.Module, recipe: OptimizerRecipe) -> dict[str, Optimizer]:
    """Each skips its step while its `found_inf` is 1, which is why AdamW must be fused."""
    weights, rate = list(network.parameters()), recipe.learning_rate
    if recipe.kind == "adamw":
        betas = recipe.momentum, 0.999
        return {"adamw": AdamW(weights, rate, betas, weight_decay=recipe.weight_decay, fused=True)}
    others = [each for each in weights if each.ndim <= 1]
    muon = Muon if weights[0].is_cpu else StackedMuon
    return {
        "muon": muon([each for each in weights if each.ndim > 1], recipe),
        "adamw": AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0, fused=True),
    }


def learning_rate_at(progress: float, recipe: OptimizerRecipe) -> float:
    """A linear rise over the warm-up, the full rate, and a linear fall to zero over the decay."""
    if recipe.schedule == "constant":
        return recipe.learning_rate
    rise = 0.02 + progress / recipe.warm_up_share
    fall = (1 - progress) / (recipe.decay_share or 1 - recipe.warm_up_share)
    return recipe.learning_rate * max(0.0, min(rise, fall, 1.0))
