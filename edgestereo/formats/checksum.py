"""A checksum of weights. Damaged weights would otherwise load, and give wrong distances."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from edgestereo.errors import ModelError
from edgestereo.formats.records import Record


class Checksum(Record):
    byte_count: int
    crc32_sum: int

    def check(self, found: "Checksum", path: Path) -> None:
        """Raise a ModelError on a mismatch, unless the length differs: that is a tool's edit."""
        if found.byte_count == self.byte_count and found != self:
            raise ModelError(f"The weights in {path} are damaged. Copy or export it again.")


def checksum_of(tensors: Iterable[bytes]) -> Checksum:
    """Return a checksum that does not depend on the tensors' order."""
    sums = [(len(each), zlib.crc32(each)) for each in tensors]
    return Checksum(
        byte_count=sum(length for length, _ in sums), crc32_sum=sum(crc for _, crc in sums) % 2**32
    )
