"""Checks of the values that users pass in."""

import math
from numbers import Real

from edgestereo.errors import InputError


def positive(value: object, name: str) -> float | None:
    """Return an optional setting as a finite, positive float. `name` is for the error."""
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"The {name} is {value!r}. Give a positive number.")
    return float(value)
