"""What a RAFT-Stereo checkpoint's keys and shapes cannot show. It needs no torch."""

from dataclasses import dataclass

from edgestereo.network.spec import Norm


@dataclass(frozen=True)
class RaftOptions:
    """Each is the original's training flag. None takes the value of the published variants."""

    slow_fast: bool | None = None
    context_norm: Norm | None = None
    corr_radius: int | None = None
