"""The options of a search or an iteration tuning, and the settings that its study stores."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record


class StudyOptions(NamedTuple):
    """The command-line options that `search` and `tune-iters` share."""

    output: Path
    storage: str | None  # a database URL; None uses a file in `output`
    seed: int
    max_latency_ms: float | None
    backend: str  # with `precision` and `size`, for measuring latency
    precision: str | None
    size: Size
    device: str  # for training


class Timing(Record):
    """Where a study's latencies were measured."""

    backend: str
    precision: str
    size: Size
    device: str


class SearchSettings(Record):
    format_version: Literal[1] = 1
    family: str
    seed: int = Field(0, ge=0, lt=2**32)
    objective: Literal["params", "latency"] = "params"
    inputs: Literal["noise", "scenes", "pairs"] = "scenes"
    inputs_sha256: str | None = None  # of the batch from the user's pairs
    max_params: int | None = None
    max_latency_ms: float | None = None
    timing: Timing | None = None
    evidence_confidence: bool = False  # studies from 0.1.0 lack it, and use the plain head
