"""Marking the functions for which training may swap in a faster form."""

from collections.abc import Callable
from typing import TypeVar, cast

from torch.overrides import wrap_torch_function

Function = TypeVar("Function", bound=Callable[..., object])


def replaceable(function: Function) -> Function:
    """A `TorchFunctionMode` then sees it as one operation. Its first argument is a tensor."""
    return cast(Function, wrap_torch_function(lambda first, *_, **__: (first,))(function))
