"""edgestereo's exceptions. Each message gives the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class EdgeStereoError(Exception):
    """Base class of errors caused by the input or the environment, not by a bug."""


class InputError(EdgeStereoError, ValueError):
    """An image, folder, recipe or option cannot be used."""


class CalibrationError(InputError):
    """A calibration cannot be read, or does not describe these images."""


class ModelError(EdgeStereoError):
    """A model is missing or damaged, or cannot do what was asked of it."""


class BackendError(EdgeStereoError):
    """A back end, or a package that the job needs, cannot run on this machine."""


class OutputError(EdgeStereoError):
    """A result cannot be written."""


@contextmanager
def needs_extra(extra: str, job: str) -> Iterator[None]:
    """Turn a failed import in the block into a BackendError that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as cause:
        raise BackendError(
            f"{job} needs the package {cause.name}. Run: pip install 'edgestereo[{extra}]'"
        ) from cause
