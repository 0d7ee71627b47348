"""Muon, of Jordan et al., 2024: a matrix at a time for a CPU, and in stacks for a GPU."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from edgestereo.training.fast.kernels import kernels_suit
from edgestereo.training.fast.muon import newton_schulz
from edgestereo.training.packed import Packed
from edgestereo.training.recipe import OptimizerRecipe

# The quintic Newton-Schulz iteration.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 5
_UPDATE_RMS = 0.2
_NORM_FLOOR = 1e-12
# Matrices with up to this many rows share a stack, and so do those of each doubling.
_FIRST_STACK_ROWS = 32


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + _NORM_FLOOR)
    if matrix.dtype == torch.float32 and kernels_suit(matrix.device):
        return newton_schulz(matrix, _QUINTIC, _NEWTON_SCHULZ_ROUNDS)
    return _iterated(matrix)


def _iterated(wide: Tensor) -> Tensor:
    """A matrix of norm 1, or a stack of them. Rows and columns of zeros change nothing."""
    a, b, c = _QUINTIC
    add_product = torch.addmm if wide.ndim == 2 else torch.baddbmm
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = wide @ wide.mT
        wide = add_product(wide, add_product(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide


class Muon(Optimizer):
    """`torch.optim.Muon` takes no kernels, and works in bf16, which most CPUs only emulate."""

    def __init__(self, weights: Iterable[Tensor], recipe: OptimizerRecipe) -> None:
        super().__init__(weights, {"lr": recipe.learning_rate})
        self._recipe = recipe
        # As for PyTorch's fused optimisers: while it is 1, a step changes nothing.
        self.found_inf = torch.zeros((), device=self.param_groups[0]["params"][0].device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        weights = [each for each in group["params"] if each.grad is not None]
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
        if weights:
            averages = [self.state[each]["momentum"] for each in weights]
            self._update(weights, [each.grad for each in weights], averages, group["lr"])

    def _update(
        self, weights: list[Tensor], gradients: list[Tensor], averages: list[Tensor], rate: float
    ) -> None:
        if self.found_inf:
            return
        for weight, gradient, average in zip(weights, gradients, averages, strict=True):
            average.lerp_(gradient, 1 - self._recipe.momentum)
            # The order of the columns does not matter, and this one needs no copy of a kernel.
            ahead = gradient.lerp(average, self._recipe.momentum).movedim(1, -1)
            update = orthogonalised(ahead.flatten(1))
            own_rate = rate * _UPDATE_RMS * math.sqrt(max(update.shape))
            weight.mul_(1 - rate * self._recipe.weight_decay)
            weight.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=own_rate)


class _Stack(NamedTuple):
    """Wide matrices, padded to one shape."""

    places: Tensor  # (N, rows, columns), in a packed vector; padding is its spare element
    gains: Tensor  # (N, 1, 1)


def _stacks(weights: list[Tensor]) -> list[_Stack]:
    places = Packed(weights, torch.int64)
    torch.arange(len(places.flat), out=places.flat)
    groups: dict[int, list[Tensor]] = {}
    for view in places.views:
        matrix = view.flatten(1)
        wide = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
        groups.setdefault(((len(wide) - 1) // _FIRST_STACK_ROWS).bit_length(), []).append(wide)
    stacks = []
    for group in groups.values():
        shape = len(group), *(max(each.shape[axis] for each in group) for axis in (0, 1))
        padded = places.flat.new_full(shape, len(places.flat) - 1)
        gains = weights[0].new_empty(len(group), 1, 1)
        for index, wide in enumerate(group):
            padded[index, : wide.shape[0], : wide.shape[1]] = wide
            gains[index].fill_(_UPDATE_RMS * math.sqrt(wide.shape[1]))
        stacks.append(_Stack(padded, gains))
    return stacks


class StackedMuon(Muon):
    """The same update and state, in few launches, and with no value read by the host."""

    _laid_out_for: tuple[int, ...] = ()

    def _update(
        self, weights: list[Tensor], gradients: list[Tensor], averages: list[Tensor], rate: float
    ) -> None:
        # A new phase may train other weights.
        if (identities := tuple(map(id, weights))) != self._laid_out_for:
            self._laid_out_for, self._stacks = identities, _stacks(weights)
            self._weights, self._gradients, self._averages = (Packed(weights) for _ in range(3))
        momentum, skipped = self._recipe.momentum, self.found_inf.bool()
        gradient, before = self._gradients.read(gradients), self._averages.read(averages)
        average = before.lerp(gradient, 1 - momentum)
        ahead, update = gradient.lerp(average, momentum), torch.zeros_like(gradient)
        for places, gains in self._stacks:
            stack = ahead[places]
            norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
            update[places] = _iterated(stack / (norms + _NORM_FLOOR)) * gains
        weight = self._weights.read(weights)
        moved = (weight * (1 - rate * self._recipe.weight_decay)).sub_(update, alpha=rate)
        torch.where(skipped, weight, moved, out=weight)
        torch.where(skipped, before, average, out=before)
        self._weights.write(weights)
        self._averages.write(averages)
