"""Estimating a network's peak memory before any is allocated. It needs no torch."""

import os

from edgestereo.errors import InputError, ModelError
from edgestereo.formats.arrays import Size
from edgestereo.network.spec import ArchitectureSpec, BandSpec

_LIMIT_VARIABLE, _DEFAULT_LIMIT_GB = "EDGESTEREO_MEMORY_LIMIT_GB", "4"
_BYTES = 4
# Live copies of each map, fitted to the presets' highest peak memory on any CPU back end.
_TRUNK_COPIES, _BAND_COPIES, _ATTENTION_COPIES, _PYRAMID_COPIES = 5, 32, 2, 3
_IMAGE_BYTES_PER_PIXEL = 80


def estimate_memory_gb(spec: ArchitectureSpec, size: Size) -> float:
    pixels, stride = size.width * size.height, spec.features.stride
    widest = max(width / each**2 for each, width in spec.features.trunk.widths_by_stride().items())
    trunk = _TRUNK_COPIES * 2 * widest
    if isinstance(spec.volume, BandSpec):
        volume = _BAND_COPIES * spec.volume.max_disparity_px / stride**3
        volume += _ATTENTION_COPIES * max(size) / (2 * stride) ** 3
    else:
        volume = _PYRAMID_COPIES * size.width / stride**3
    return pixels * (_IMAGE_BYTES_PER_PIXEL + _BYTES * (trunk + volume)) / 1e9


def check_memory(spec: ArchitectureSpec, size: Size, name: str) -> None:
    """Raise ModelError if running at `size` would exceed the memory limit."""
    given = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB
    try:
        limit_gb = float(given)
    except ValueError as cause:
        raise InputError(f"{_LIMIT_VARIABLE} is {given!r}. Set it to a number, like 8.") from cause
    if (needed_gb := estimate_memory_gb(spec, size)) > limit_gb:
        raise ModelError(
            f"{name} would need about {needed_gb:.1f} GB at {size}, over the limit of "
            f"{limit_gb:g} GB. Choose a smaller --size, or raise {_LIMIT_VARIABLE}."
        )
