"""Compiles the native back end's kernels. Everything else is in pyproject.toml."""

import platform
import runpy
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("runtime/backends/native")
BUILDS = runpy.run_path(str(NATIVE / "builds.py"))["BUILDS"]

# They are plain shared libraries that ctypes loads: they need no Python headers, and suit every
# Python version. With no compiler they are left out, and the other back ends still work.
libraries = [
    Extension(
        f"edgestereo.runtime.backends.native._{build.name}",
        sources=sorted(map(str, NATIVE.glob("csrc/*.cpp"))),
        depends=sorted(map(str, [*NATIVE.glob("csrc/*.h"), NATIVE / "builds.py"])),
        extra_compile_args=build.flags,
        extra_link_args=["-pthread"],
        language="c++",
        optional=True,
        py_limited_api=True,
    )
    for build in BUILDS.get(platform.machine(), ())
]
setup(ext_modules=libraries, options={"bdist_wheel": {"py_limited_api": "cp310"}})
