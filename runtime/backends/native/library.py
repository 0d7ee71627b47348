"""Finding the build of the C++ library that suits this CPU."""

import ctypes
import importlib.util
import platform
from functools import cache

from edgestereo.errors import BackendError
from edgestereo.runtime.backends.native.builds import BUILDS, Build, source_checksum

_REINSTALL = "install edgestereo again, with pip's --force-reinstall --no-deps --no-cache-dir"


class KernelsMissingError(BackendError):
    """This machine could run the kernels, but the install has no usable build of them."""


class Library:
    """One build. ctypes releases the GIL for each call into it."""

    def __init__(self, build: Build) -> None:
        self.name, self.lanes = build.name, build.lanes
        found = importlib.util.find_spec(f"{__package__}._{build.name}")
        if found is None or found.origin is None:
            raise KernelsMissingError(
                "Its kernels were not compiled when edgestereo was installed. Install a C++17 "
                f"compiler (apt install g++), and {_REINSTALL}."
            )
        try:
            self.functions = functions = ctypes.CDLL(found.origin)
        except OSError as cause:
            raise KernelsMissingError(
                f"Its kernels do not load ({cause}). On this machine, {_REINSTALL}."
            ) from cause
        # An editable install keeps its build when the sources change.
        if self.constant("source_checksum") != source_checksum():
            raise KernelsMissingError(
                f"Its kernels were compiled from other sources. Run make demo, or {_REINSTALL}."
            )
        functions.open_executor.restype = ctypes.c_void_p
        functions.open_executor.argtypes = [ctypes.c_void_p]
        functions.run_executor.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
        functions.close_executor.argtypes = [ctypes.c_void_p]

    def constant(self, name: str) -> int:
        return ctypes.c_int64.in_dll(self.functions, name).value

    def kernel_address(self, name: str, word_count: int) -> int:
        assert self.constant(f"{name}_words") == word_count, f"{name} takes other arguments"
        return ctypes.addressof(ctypes.c_char.in_dll(self.functions, name))


def runnable_builds() -> list[Build]:
    """Return the builds that this CPU can run, from the narrowest vectors to the widest."""
    if platform.system() == "Windows" or platform.machine() not in BUILDS:
        raise BackendError(
            f"It has no kernels for {platform.system()} on {platform.machine()}. Use onnxruntime."
        )
    builds = BUILDS[platform.machine()]
    widest_lanes = Library(builds[0]).functions.widest_lanes()
    return [build for build in builds if build.lanes <= widest_lanes]


@cache
def load_library() -> Library:
    """Load the widest build that this CPU can run, or raise a BackendError with the remedy."""
    return Library(runnable_builds()[-1])
