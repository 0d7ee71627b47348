"""The builds of the C++ library. setup.py runs this file, so it imports nothing of the package."""

import zlib
from pathlib import Path
from typing import NamedTuple

SOURCE_FOLDER = Path(__file__).parent / "csrc"


class Build(NamedTuple):
    name: str
    lanes: int  # floats in a vector
    cpu_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        return [
            *("-std=c++17", "-O3", "-g0", "-pthread", "-fvisibility=hidden"),
            *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"),
            f"-DLANES={self.lanes}",
            f"-DSOURCE_CHECKSUM={source_checksum()}",
            *self.cpu_flags,
        ]


_AVX2 = ("-mavx2", "-mfma", "-mtune=haswell")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw")
_X86 = (Build("sse2", 4), Build("avx2", 8, _AVX2), Build("avx512", 16, _AVX512))
_ARM = (Build("neon", 4),)
# By `platform.machine()`. The first of each runs on every such CPU.
BUILDS = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}


def source_checksum() -> int:
    sources = sorted([*SOURCE_FOLDER.glob("*.cpp"), *SOURCE_FOLDER.glob("*.h")])
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))
