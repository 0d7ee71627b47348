"""Muon's orthogonalisation."""

from torch import Tensor

from edgestereo.training.fast.kernels import call, padded


def newton_schulz(matrix: Tensor, quintic: tuple[float, float, float], rounds: int) -> Tensor:
    tall = padded(matrix.T, 1).clone().contiguous()
    call("newton_schulz", tall, *tall.shape, rounds, *quintic)
    return tall.T[: len(matrix)]
