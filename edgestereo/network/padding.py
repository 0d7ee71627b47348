"""How a frame is padded to the size that the network needs. It needs no torch."""

from edgestereo.network.spec import SIZE_MULTIPLE_PX


def padding_px(side_px: int) -> tuple[int, int]:
    """Before and after, to the next multiple; an odd pixel goes after, as in RAFT-Stereo."""
    # Written with no negative operand, since runtimes disagree on how those divide.
    extra_px = (SIZE_MULTIPLE_PX - side_px % SIZE_MULTIPLE_PX) % SIZE_MULTIPLE_PX
    return extra_px // 2, extra_px - extra_px // 2
