"""Many tensors as one vector. A GPU then takes one launch for them all, and not one for each."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


class Packed:
    """Room for tensors like these, in `flat`. Its last element is a spare, and starts at 0."""

    def __init__(self, likes: Sequence[Tensor], dtype: torch.dtype | None = None) -> None:
        counts = [each.numel() for each in likes]
        self.flat = likes[0].new_zeros(sum(counts) + 1, dtype=dtype)
        # CUDA copies a list in one launch only if both sides have the same strides.
        self.views = [
            part.as_strided(like.shape, torch.empty_like(like).stride())
            for like, part in zip(likes, self.flat[:-1].split_with_sizes(counts), strict=True)
        ]

    def read(self, tensors: list[Tensor]) -> Tensor:
        torch._foreach_copy_(self.views, tensors)
        return self.flat

    def write(self, tensors: list[Tensor]) -> None:
        torch._foreach_copy_(tensors, self.views)


class Undo:
    """Takes back changes to tensors, on a condition that the host never reads."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        by_dtype: dict[torch.dtype, list[Tensor]] = {}
        for tensor in tensors:
            by_dtype.setdefault(tensor.dtype, []).append(tensor)
        self._groups = [(each, Packed(each), Packed(each)) for each in by_dtype.values()]

    def remember(self) -> None:
        for tensors, before, _ in self._groups:
            before.read(tensors)

    def restore_if(self, condition: Tensor) -> None:
        for tensors, before, now in self._groups:
            torch.where(condition, before.flat, now.read(tensors), out=now.flat)
            now.write(tensors)
