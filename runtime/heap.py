"""Keeping a frame's arrays on the heap, so that the next frame gets the same pages."""

import numpy as np

# Just under the most that glibc adapts to.
_BLOCK_BYTES = 31 * 2**20


def keep_frames_on_heap() -> None:
    """Raise glibc's trim threshold, by allocating one large block and freeing it untouched.

    glibc gives freed memory back to the system once it exceeds twice the largest block that was
    ever freed (mallopt(3), M_MMAP_THRESHOLD). A frame's arrays together exceed that, so each frame
    would fault their pages in again, which takes longer than all its other work on the host.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
