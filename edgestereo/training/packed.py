"""Packing many tensors into one vector, so that a GPU handles them in one kernel launch."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


class FlatBuffer:
    """A vector with room for tensors shaped like `templates`, plus one spare zero at its end."""

    def __init__(self, templates: Sequence[Tensor], dtype: torch.dtype | None = None) -> None:
        counts = [each.numel() for each in templates]
        self.flat = templates[0].new_zeros(sum(counts) + 1, dtype=dtype)
        parts = self.flat[:-1].split_with_sizes(counts)
        # CUDA copies a list in one launch only if both sides have the same strides.
        self.views = [
            part.as_strided(template.shape, torch.empty_like(template).stride())
            for template, part in zip(templates, parts, strict=True)
        ]

    def read(self, tensors: list[Tensor]) -> Tensor:
        torch._foreach_copy_(self.views, tensors)
        return self.flat

    def write(self, tensors: list[Tensor]) -> None:
        torch._foreach_copy_(tensors, self.views)


class Rollback:
    """Restore tensors to a snapshot, on a condition that stays on the device."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        by_dtype: dict[torch.dtype, list[Tensor]] = {}
        for tensor in tensors:
            by_dtype.setdefault(tensor.dtype, []).append(tensor)
        self._groups = [(each, FlatBuffer(each), FlatBuffer(each)) for each in by_dtype.values()]

    def snapshot(self) -> None:
        for tensors, before, _ in self._groups:
            before.read(tensors)

    def restore_if(self, condition: Tensor) -> None:
        for tensors, before, now in self._groups:
            torch.where(condition, before.flat, now.read(tensors), out=now.flat)
            now.write(tensors)
