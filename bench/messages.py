"""The messages between a sweep and its worker processes, each sent as one line of JSON."""

from pathlib import Path
from typing import Literal

from edgestereo.bench.cases import Case
from edgestereo.bench.records import Accuracy, Identity, Profile, Sensors
from edgestereo.formats.records import Record

# Libraries print to standard output too, so a reply's line starts with this.
REPLY_PREFIX = b"edgestereo-reply "
# Each step is a method of `worker.Worker`.
Step = Literal["identify", "fill_cache", "load", "turn", "sustain", "finish"]


class WorkerConfig(Record):
    case: Case
    frames_path: Path  # (N, 2, H, W, 3) uint8
    started_at: float  # on the wall clock, which both processes share
    data: Path | None = None  # the data sets to measure accuracy on
    profile: bool = False


class Request(Record):
    step: Step
    duration_s: float = 0


class Reply(Record):
    """What a step measured; other fields keep their defaults. A problem ends the worker."""

    problem: str | None = None
    identity: Identity | None = None
    start_up_s: float = 0
    host_s: list[float] = []  # noqa: RUF012
    network_s: list[float] = []  # noqa: RUF012
    foreign_cpu_percent: float | None = None
    peak_memory_mb: float | None = None
    sensors: Sensors = Sensors()
    accuracy: dict[str, Accuracy] = {}  # noqa: RUF012
    profile: Profile | None = None
