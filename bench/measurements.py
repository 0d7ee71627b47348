"""The replies of one case's workers, pooled over all rounds into a row of the results."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from edgestereo.bench.cases import Case
from edgestereo.bench.messages import Reply, Step
from edgestereo.bench.records import Identity, Latency, Metrics, Row, Turn
from edgestereo.bench.sensors import summarise


def drift_percent(seconds: Sequence[float]) -> float:
    """Return how much slower the last quarter of the frames was than the first, by medians."""
    quarter = max(1, len(seconds) // 4)
    first_s, last_s = statistics.median(seconds[:quarter]), statistics.median(seconds[-quarter:])
    return round(100 * (last_s / first_s - 1), 1)


class Measurements:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.problem: str | None = None
        self.replies = defaultdict[Step, list[Reply]](list)
        self.turn_numbers: list[int] = []  # one for each reply to "turn"

    @property
    def identity(self) -> Identity | None:
        return next((reply.identity for reply in self.replies["identify"]), None)

    def row(self) -> Row:
        # Results get shared, and a model's folder means nothing on another machine.
        case = self.case.model_copy(update={"model": Path(self.case.model).name})
        return Row(case=case, problem=self.problem, figures=None if self.problem else self._pool())

    def _pool(self) -> Metrics:
        assert self.identity is not None
        loads, turns, sustained = (
            self.replies["load"],
            self.replies["turn"],
            self.replies["sustain"],
        )
        in_turns_s = [each for reply in turns for each in reply.host_s]
        sustained_s = [each for reply in sustained for each in reply.host_s]
        # The GPU's memory use is of all processes, so its growth is this case's only as it loads.
        gpu_memory_mb = summarise([reply.sensors for reply in loads]).gpu_memory_mb
        sensors = summarise([reply.sensors for reply in sustained or loads])
        return Metrics(
            identity=self.identity,
            host=Latency.of(in_turns_s + sustained_s),
            network=Latency.of([each for reply in turns for each in reply.network_s]),
            drift_percent=drift_percent(sustained_s if len(sustained_s) > 1 else in_turns_s),
            start_up_s=statistics.median(reply.start_up_s for reply in loads),
            peak_memory_mb=max(reply.peak_memory_mb or 0 for reply in turns + sustained) or None,
            sensors=sensors.model_copy(update={"gpu_memory_mb": gpu_memory_mb}),
            accuracy=self.replies["finish"][0].accuracy,
            profile=self.replies["finish"][0].profile,
            turns=tuple(
                Turn(
                    number=number,
                    host_ms=Latency.of(reply.host_s).p50_ms,
                    network_ms=Latency.of(reply.network_s).p50_ms,
                    foreign_cpu_percent=reply.foreign_cpu_percent,
                )
                for number, reply in zip(self.turn_numbers, turns, strict=True)
            ),
        )
