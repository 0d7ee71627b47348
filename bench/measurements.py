"""What a case's workers have measured, pooled over its rounds into a row."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgestereo.bench.cases import Case
from edgestereo.bench.messages import Reply
from edgestereo.bench.records import Figures, Identity, Latency, Row, Turn
from edgestereo.bench.sensors import summarise


def drift_percent(seconds: Sequence[float]) -> float:
    quarter = max(1, len(seconds) // 4)
    first_s, last_s = statistics.median(seconds[:quarter]), statistics.median(seconds[-quarter:])
    return round(100 * (last_s / first_s - 1), 1)


@dataclass
class Measurements:
    case: Case
    identity: Identity | None = None
    problem: str | None = None
    loads: list[Reply] = field(default_factory=list)
    turns: dict[int, Reply] = field(default_factory=dict)  # by the turn's number
    sustained: list[Reply] = field(default_factory=list)
    finish: Reply | None = None

    def row(self) -> Row:
        # Results get shared, and a model's folder means nothing on another machine.
        case = self.case.model_copy(update={"model": Path(self.case.model).name})
        if self.problem:
            return Row(case=case, problem=self.problem)
        return Row(case=case, figures=self._figures())

    def _figures(self) -> Figures:
        assert self.identity is not None
        assert self.finish is not None
        turns = self.turns.values()
        in_turns_s = [each for reply in turns for each in reply.host_s]
        sustained_s = [each for reply in self.sustained for each in reply.host_s]
        # Only while a case loads is the growth of the whole GPU's memory its own.
        loaded = summarise([reply.sensors for reply in self.loads])
        sensors = summarise([reply.sensors for reply in self.sustained or self.loads])
        peaks_mb = [reply.peak_memory_mb or 0 for reply in (*turns, *self.sustained)]
        return Figures(
            identity=self.identity,
            host=Latency.of(in_turns_s + sustained_s),
            network=Latency.of([each for reply in turns for each in reply.network_s]),
            drift_percent=drift_percent(sustained_s if len(sustained_s) > 1 else in_turns_s),
            start_up_s=statistics.median(reply.start_up_s for reply in self.loads),
            peak_memory_mb=max(peaks_mb) or None,
            sensors=sensors.model_copy(update={"gpu_memory_mb": loaded.gpu_memory_mb}),
            accuracy=self.finish.accuracy,
            profile=self.finish.profile,
            turns=tuple(
                Turn(
                    number=number,
                    host_ms=Latency.of(reply.host_s).p50_ms,
                    network_ms=Latency.of(reply.network_s).p50_ms,
                    foreign_cpu_percent=reply.foreign_cpu_percent,
                )
                for number, reply in self.turns.items()
            ),
        )
