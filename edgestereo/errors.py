"""The exceptions that a user's mistake can raise. Each message gives the cause and the remedy."""


class EdgeStereoError(Exception):
    """Base of every error that is the input's or the environment's fault, not the program's."""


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
