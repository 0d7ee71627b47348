"""Muon's orthogonalisation."""

import torch
from torch import Tensor

from edgestereo.training.fast.kernels import call, padded


def newton_schulz(matrix: Tensor, quintic: tuple[float, float, float], rounds: int) -> Tensor:
    tall = padded(matrix.T, 1).clone(memory_format=torch.contiguous_format)
    call("newton_schulz", tall, *tall.shape, rounds, *quintic)
    return tall.T[: len(matrix)]
