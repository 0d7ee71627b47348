"""Timing a group of loaded cases in short alternating turns, so that noise hits all alike."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgestereo.bench.measurements import Measurements
from edgestereo.bench.messages import Reply, Step
from edgestereo.bench.records import Sensors
from edgestereo.bench.worker_process import WorkerProcess

log = logging.getLogger(__name__)

TURN_S = 0.25
_MIN_TURNS = 3  # the fewest that have a median and a spread
_MAX_IN_TURNS_S, _MIN_SUSTAINED_S = 10, 2
_SLOW_FRAME_S = 1


@dataclass
class RunningCase:
    measured: Measurements
    worker: WorkerProcess

    def run(self, step: Step, duration_s: float = 0) -> bool:
        """Run a step and record its reply. Return False once a problem has ended the worker."""
        if not self.measured.problem:
            reply = self.worker.ask(step, duration_s)
            if reply.problem is None:
                self.measured.replies[step].append(reply)
                return True
            self.measured.problem = reply.problem
            self.worker.close()
        return False

    @property
    def loaded(self) -> Reply:
        return self.measured.replies["load"][-1]

    def finish(self, duration_s: float) -> None:
        """Run continuously for what the turns left of the duration, and end the worker.

        Turns are too short to heat a board up, or for its sensors to settle.
        """
        log.info("Finishing %s", self.measured.case)
        remaining_s = duration_s - _MAX_IN_TURNS_S
        if remaining_s > 0 or self.loaded.sensors != Sensors():
            self.run("sustain", max(remaining_s, _MIN_SUSTAINED_S))
        if not self.measured.replies["finish"]:
            self.run("finish")
        self.worker.close()


def time_in_turns(
    baselines: Sequence[RunningCase],
    group: Sequence[RunningCase],
    duration_s: float,
    turn_numbers: Iterator[int],
) -> None:
    """Time each case for `duration_s`, up to a limit. The baselines run in every turn.

    A case whose frames are longer than a turn runs in the first turns only.
    """
    log.info("Timing %d cases in turns", len(baselines) + len(group))
    in_turns_s = min(duration_s, _MAX_IN_TURNS_S)
    count = max(_MIN_TURNS, math.ceil(in_turns_s / TURN_S))
    # Slow cases go last, so that the quick ones stay close in time to the baselines.
    ordered = sorted(group, key=lambda case: case.loaded.host_s[0] > _SLOW_FRAME_S)
    for index in range(count):
        if index >= _MIN_TURNS:
            ordered = [case for case in ordered if index * case.loaded.host_s[0] < in_turns_s]
        if group and not ordered:
            break
        number = next(turn_numbers)
        for case in (*baselines, *ordered):
            if case.run("turn", in_turns_s / count):
                case.measured.turn_numbers.append(number)
