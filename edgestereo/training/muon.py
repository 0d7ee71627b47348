"""The Muon optimiser (Jordan et al., 2024): per matrix for a CPU, and batched for a GPU."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from edgestereo.training.fast.kernels import call, kernels_available, pad_to_lanes
from edgestereo.training.packed import FlatBuffer
from edgestereo.training.recipe import OptimizerRecipe

_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # of the Newton-Schulz iteration
_UPDATE_RMS = 0.2
_NORM_FLOOR = 1e-12
# Matrices with up to this many rows share a stack. Each further stack doubles the limit.
_FIRST_STACK_ROWS = 32


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + _NORM_FLOOR)
    if matrix.dtype == torch.float32 and kernels_available(matrix.device):
        tall = pad_to_lanes(matrix.T, 1).clone(memory_format=torch.contiguous_format)
        call("newton_schulz", tall, *tall.shape, _ITERATIONS, *_QUINTIC)
        return tall.T[: len(matrix)]
    return _newton_schulz(matrix)


def _newton_schulz(wide: Tensor) -> Tensor:
    """Orthogonalise a wide matrix of norm 1, or a stack of them. Zero padding has no effect."""
    a, b, c = _QUINTIC
    add_product = torch.addmm if wide.ndim == 2 else torch.baddbmm
    for _ in range(_ITERATIONS):
        gram = wide @ wide.mT
        wide = add_product(wide, add_product(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide


class Muon(Optimizer):
    """Used because `torch.optim.Muon` takes only 2D weights, and needs bf16, which CPUs emulate."""

    def __init__(self, weights: Iterable[Tensor], recipe: OptimizerRecipe) -> None:
        super().__init__(weights, {"lr": recipe.learning_rate})
        self._recipe = recipe
        # As in PyTorch's fused optimisers, a step is skipped while this is 1.
        self.found_inf = torch.zeros((), device=self.param_groups[0]["params"][0].device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        weights = [each for each in group["params"] if each.grad is not None]
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
        if weights:
            momenta = [self.state[each]["momentum"] for each in weights]
            self._update(weights, [each.grad for each in weights], momenta, group["lr"])

    def _update(
        self, weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], rate: float
    ) -> None:
        if self.found_inf:
            return
        for weight, gradient, average in zip(weights, gradients, momenta, strict=True):
            average.lerp_(gradient, 1 - self._recipe.momentum)
            # The order of the columns does not matter, and channels-last needs no copy.
            nesterov = gradient.lerp(average, self._recipe.momentum).movedim(1, -1)
            update = orthogonalise(nesterov.flatten(1))
            own_rate = rate * _UPDATE_RMS * math.sqrt(max(update.shape))
            weight.mul_(1 - rate * self._recipe.weight_decay)
            weight.sub_(update.reshape(nesterov.shape).movedim(-1, 1), alpha=own_rate)


def _stacks(weights: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return each stack's (N, rows, columns) indices into a FlatBuffer, and its (N, 1, 1) gains."""
    indices = FlatBuffer(weights, torch.int64)
    torch.arange(len(indices.flat), out=indices.flat)
    groups: dict[int, list[Tensor]] = {}
    for view in indices.views:
        matrix = view.flatten(1)
        wide = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
        groups.setdefault(((len(wide) - 1) // _FIRST_STACK_ROWS).bit_length(), []).append(wide)
    stacks = []
    for group in groups.values():
        shape = len(group), *(max(each.shape[axis] for each in group) for axis in (0, 1))
        padded = indices.flat.new_full(shape, len(indices.flat) - 1)
        gains = weights[0].new_empty(len(group), 1, 1)
        for index, wide in enumerate(group):
            padded[index, : wide.shape[0], : wide.shape[1]] = wide
            gains[index].fill_(_UPDATE_RMS * math.sqrt(wide.shape[1]))
        stacks.append((padded, gains))
    return stacks


class StackedMuon(Muon):
    """The same update and state as `Muon`, in few kernel launches and with no host sync."""

    _weight_ids: tuple[int, ...] = ()

    def _update(
        self, weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], rate: float
    ) -> None:
        # A new phase may train other weights.
        if (identities := tuple(map(id, weights))) != self._weight_ids:
            self._weight_ids, self._stacks = identities, _stacks(weights)
            self._weights, self._gradients, self._momenta = (FlatBuffer(weights) for _ in range(3))
        momentum, skipped = self._recipe.momentum, self.found_inf.bool()
        gradient, before = self._gradients.read(gradients), self._momenta.read(momenta)
        average = before.lerp(gradient, 1 - momentum)
        nesterov, update = gradient.lerp(average, momentum), torch.zeros_like(gradient)
        for indices, gains in self._stacks:
            stack = nesterov[indices]
            norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
            update[indices] = _newton_schulz(stack / (norms + _NORM_FLOOR)) * gains
        weight = self._weights.read(weights)
        moved = (weight * (1 - rate * self._recipe.weight_decay)).sub_(update, alpha=rate)
        torch.where(skipped, weight, moved, out=weight)
        torch.where(skipped, before, average, out=before)
        self._weights.write(weights)
        self._momenta.write(momenta)
