"""The user's choices for importing a RAFT-Stereo checkpoint. It needs no torch."""

from dataclasses import dataclass

from edgestereo.network.spec import Norm


@dataclass(frozen=True)
class RaftOptions:
    """Three flags of the original's training script, and a set of weights, such as `ema`.

    None takes the value that the file stores, or else that of the published variants.
    """

    slow_fast: bool | None = None
    context_norm: Norm | None = None
    corr_radius: int | None = None
    weights: str | None = None
