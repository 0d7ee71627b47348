"""Training options that a RAFT-Stereo checkpoint does not record. It needs no torch."""

from dataclasses import dataclass

from edgestereo.network.spec import Norm


@dataclass(frozen=True)
class RaftOptions:
    """Flags of the original's training script. None assumes the published variants' value."""

    slow_fast: bool | None = None
    context_norm: Norm | None = None
    corr_radius: int | None = None
