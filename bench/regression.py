"""Comparing a sweep with an earlier one on the same device."""

from collections.abc import Iterator, Sequence

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.ratios import time_ratio
from edgestereo.bench.records import Results, Timing
from edgestereo.errors import InputError

_BAD_RATE_SLACK_POINTS = 0.1


def find_regressions(
    sweeps: Sequence[Results], baseline: Results, max_slowdown_percent: float
) -> list[str]:
    """Return a sentence for each case that is slower, is less accurate or no longer runs."""
    regressions, compared = [], 0
    earlier = {each.case: each for each in baseline.timings() if not each.case.is_opencv}
    for results in sweeps:
        for row in results.rows:
            if not (old := earlier.get(row.case)):
                continue
            # A GPU that has gone missing changes the device's name, and is a regression too.
            lost = row.figures is None and results.machine.cpu == baseline.machine.cpu
            if not lost and results.device(old.metrics) != old.device:
                continue
            compared += 1
            if row.figures is None:
                regressions.append(f"{row.case} no longer runs. {row.problem}")
            else:
                new = Timing(results, row.case, row.figures)
                regressions += _compare(new, old, max_slowdown_percent)
    if not compared:
        raise InputError(
            "The baseline shares no case with these results. Give one from the same device and "
            "options."
        )
    return regressions


def _compare(new: Timing, old: Timing, max_slowdown_percent: float) -> Iterator[str]:
    now, then = new.metrics.host.p50_ms, old.metrics.host.p50_ms
    unit, new_ratio, old_ratio = "ms", time_ratio(new), time_ratio(old)
    # On a CPU, the ratio to SGBM in the same sweep cancels a machine that is busier or cooler.
    if new_ratio and old_ratio and not new.metrics.identity.on_gpu:
        now, then, unit = new_ratio.median, old_ratio.median, "times SGBM's time"
    if 100 * (slowdown := now / then - 1) > max_slowdown_percent:
        note = " The baseline's timing was disturbed." if find_disturbances(old) else ""
        note = " Its timing was disturbed, so run it again." if find_disturbances(new) else note
        yield f"{new.case} is {slowdown:.0%} slower, at {now:.2f} {unit} against {then:.2f}.{note}"
    for name, accuracy in new.metrics.accuracy.items():
        if (before := old.metrics.accuracy.get(name)) and before.pairs == accuracy.pairs:
            now, then = accuracy.bad_percent, before.bad_percent
            if now > then + _BAD_RATE_SLACK_POINTS:
                yield f"{new.case} has {now:.2f}% bad on {name}, from {then:.2f}%."
