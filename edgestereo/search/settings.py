"""What defines a search. Every worker of a study must agree on it."""

from typing import Literal

from pydantic import Field

from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record


class Timing(Record):
    """Where latency is measured. Times from two devices cannot be compared."""

    backend: str
    precision: str
    size: Size
    device: str
    # Fields that the user left to `auto`. A study that exists keeps what it chose for them.
    left_open: frozenset[str] = Field(frozenset(), exclude=True)


class SearchSettings(Record):
    format_version: Literal[1] = 1
    family: str
    seed: int = Field(0, ge=0, lt=2**32)
    objective: Literal["params", "latency"] = "params"
    inputs: Literal["noise", "scenes", "pairs"] = "scenes"
    inputs_sha256: str | None = None  # of a batch from the user's pairs
    max_params: int | None = None
    max_latency_ms: float | None = None
    timing: Timing | None = None
    # A stored study that does not state this searched with the plain confidence head.
    evidence_confidence: bool = False
