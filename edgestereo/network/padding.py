"""Padding a frame to a size that the network accepts. It needs no torch."""

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Size
from edgestereo.network.spec import MIN_SIDE_PX, SIZE_MULTIPLE_PX


def padding_px(side_px: int) -> tuple[int, int]:
    """Return the padding before and after a side. An odd pixel goes after, as in RAFT-Stereo."""
    # No operand is negative, because ONNX runtimes disagree on the remainder of those.
    extra_px = (SIZE_MULTIPLE_PX - side_px % SIZE_MULTIPLE_PX) % SIZE_MULTIPLE_PX
    return extra_px // 2, extra_px - extra_px // 2


def padded_size(size: Size) -> Size:
    return Size(*(max(MIN_SIDE_PX, side + sum(padding_px(side))) for side in size))


def check_network_size(size: Size) -> None:
    if min(size) < MIN_SIDE_PX:
        raise InputError(f"The network cannot run at {size}. Give {MIN_SIDE_PX} px a side or more.")
