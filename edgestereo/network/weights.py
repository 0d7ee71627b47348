"""State dicts as NumPy arrays, for back ends that run without torch."""

from collections.abc import Mapping

import numpy as np

from edgestereo.formats.arrays import Array

_BATCH_NORM_EPS = 1e-5
_VARIANCE = ".1.running_var"
_STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")


def parameter_count(state: Mapping[str, Array]) -> int:
    return sum(each.size for name, each in state.items() if not name.endswith(_STATISTICS))


def fold_batch_norms(state: Mapping[str, Array]) -> dict[str, Array]:
    """Return a float32 state dict with each batch norm `X.1` folded into convolution `X.0`."""
    folded = dict(state)
    for layer in [name.removesuffix(_VARIANCE) for name in state if name.endswith(_VARIANCE)]:
        gain, shift, mean, variance = (
            folded.pop(f"{layer}.1.{part}").astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        folded.pop(f"{layer}.1.num_batches_tracked", None)
        scale = gain / np.sqrt(variance + _BATCH_NORM_EPS)
        folded[f"{layer}.0.weight"] = state[f"{layer}.0.weight"] * scale[:, None, None, None]
        folded[f"{layer}.0.bias"] = (state.get(f"{layer}.0.bias", 0) - mean) * scale + shift
    return {name: np.array(each, np.float32, order="C") for name, each in folded.items()}
