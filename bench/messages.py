"""What a sweep and its workers send each other, as one line of JSON each."""

from pathlib import Path
from typing import Literal

from edgestereo.bench.cases import Case
from edgestereo.bench.records import Accuracy, Identity, Profile, Sensors
from edgestereo.formats.records import Record

# Libraries print to standard output too, so a reply's line starts with this.
REPLY_MARK = b"edgestereo-reply "

# In their order: choose the back end; run the first frame and warm up; time one turn; time an
# unbroken run with the sensors on; measure accuracy and the profile.
Step = Literal["open", "load", "turn", "sustain", "finish"]


class Task(Record):
    case: Case
    frames_path: Path  # (N, 2, H, W, 3) uint8
    started_at: float  # on the wall clock, which both processes share
    data: Path | None = None
    profiled: bool = False


class Request(Record):
    step: Step
    duration_s: float = 0


class Reply(Record):
    """Each step fills the fields that it measures. After a problem, the worker ends."""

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
