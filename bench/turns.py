"""Timing the loaded cases of a group in short alternating turns."""

import math
from collections.abc import Iterator, Sequence

from edgestereo.bench.measurements import Measurements
from edgestereo.bench.messages import Reply, Step, Task
from edgestereo.bench.records import Sensors
from edgestereo.bench.worker import WARM_UP_S
from edgestereo.bench.worker_process import WorkerProcess

TURN_S = 0.25
_MIN_TURNS = 3  # the fewest that have a median and a spread
_MAX_IN_TURNS_S, _MIN_SUSTAINED_S = 10, 2
_SLOW_FRAME_S = 1


class RunningCase:
    """A case's worker, whose replies go to its measurements. A problem ends the worker."""

    def __init__(self, measured: Measurements, task: Task) -> None:
        self.measured, self._worker = measured, WorkerProcess(task)

    def _ask(self, step: Step, duration_s: float = 0) -> Reply | None:
        if self.measured.problem:
            return None
        reply = self._worker.ask(step, duration_s)
        if reply.problem is None:
            return reply
        self.measured.problem = reply.problem
        self.close()
        return None

    def open(self) -> bool:
        if reply := self._ask("open"):
            self.measured.identity = reply.identity
        return reply is not None

    def fill_cache(self) -> None:
        self._ask("load")

    def load(self) -> bool:
        if reply := self._ask("load", WARM_UP_S):
            self.measured.loads.append(reply)
        return reply is not None

    @property
    def frame_s(self) -> float:
        return self.measured.loads[-1].host_s[0]

    @property
    def memory_mb(self) -> float:
        return self.measured.loads[-1].peak_memory_mb or 0

    def take_turn(self, number: int, duration_s: float) -> None:
        if reply := self._ask("turn", duration_s):
            self.measured.turns[number] = reply

    def finish(self, duration_s: float) -> None:
        """Spends what the turns left of the duration in one unbroken run, and ends the worker.

        Turns neither heat a board through nor last long enough for its sensors to settle.
        """
        left_s = duration_s - _MAX_IN_TURNS_S
        needed = left_s > 0 or self.measured.loads[-1].sensors != Sensors()
        if needed and (reply := self._ask("sustain", max(left_s, _MIN_SUSTAINED_S))):
            self.measured.sustained.append(reply)
        self.measured.finish = self.measured.finish or self._ask("finish")
        self.close()

    def close(self) -> None:
        self._worker.close()


def take_turns(
    matchers: Sequence[RunningCase],
    group: Sequence[RunningCase],
    duration_s: float,
    numbers: Iterator[int],
) -> None:
    """Times each case for `duration_s`, up to a limit. The matchers are in every turn.

    A case whose frames are longer than a turn is in the first turns only.
    """
    in_turns_s = min(duration_s, _MAX_IN_TURNS_S)
    count = max(_MIN_TURNS, math.ceil(in_turns_s / TURN_S))
    # Slow cases go last, so that the quick ones stay close in time to the matchers.
    ordered = sorted(group, key=lambda each: each.frame_s > _SLOW_FRAME_S)
    for index in range(count):
        due = [each for each in ordered if index < _MIN_TURNS or index * each.frame_s < in_turns_s]
        if group and not due:
            break
        number = next(numbers)
        for each in (*matchers, *due):
            each.take_turn(number, in_turns_s / count)
