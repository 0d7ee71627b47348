"""Comparing a sweep with an earlier one on the same device."""

from collections.abc import Iterator, Sequence

from edgestereo.bench.cases import MATCHERS
from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.ratios import times_sgbm
from edgestereo.bench.records import Figures, Results, Row
from edgestereo.errors import InputError

_BAD_RATE_SLACK_POINTS = 0.1


def find_regressions(
    sweeps: Sequence[Results], baseline: Results, max_slowdown_percent: float
) -> list[str]:
    regressions, compared = [], 0
    earlier = {row.case: row for row in baseline.rows if row.case.model not in MATCHERS}
    for results in sweeps:
        for row in results.rows:
            old = earlier.get(row.case)
            if not old or not old.figures:
                continue
            # A GPU that has gone missing changes the device's name, and is a regression too.
            lost = row.figures is None and results.machine.cpu == baseline.machine.cpu
            if not lost and results.device(old.figures) != baseline.device(old.figures):
                continue
            compared += 1
            if row.figures is None:
                regressions.append(f"{row.case} no longer runs. {row.problem}")
                continue
            slowdown, measure = _slowdown(results, row, baseline, old)
            if 100 * (slowdown - 1) > max_slowdown_percent:
                doubt = _doubt(results, row, baseline, old)
                regressions.append(f"{row.case} is {slowdown - 1:.0%} slower, {measure}.{doubt}")
            regressions += [
                f"{row.case} {each}" for each in _lost_accuracy(row.figures, old.figures)
            ]
    if not compared:
        raise InputError(
            "The baseline shares no case with these results. Give one from the same device and "
            "options."
        )
    return regressions


def _slowdown(results: Results, row: Row, baseline: Results, old: Row) -> tuple[float, str]:
    """On a CPU, the ratio to SGBM in the same sweep cancels a machine that is busier or cooler."""
    assert row.figures is not None
    assert old.figures is not None
    now, then = times_sgbm(results, row), times_sgbm(baseline, old)
    if now and then and not row.figures.identity.on_gpu:
        measure = f"at {now.median:.2f} times SGBM's time against {then.median:.2f}"
        return now.median / then.median, measure
    new_ms, old_ms = row.figures.host.p50_ms, old.figures.host.p50_ms
    return new_ms / old_ms, f"at {new_ms:.2f} ms against {old_ms:.2f}"


def _doubt(results: Results, row: Row, baseline: Results, old: Row) -> str:
    if find_disturbances(results, row):
        return " Its timing was disturbed, so run it again."
    return " The baseline's timing was disturbed." if find_disturbances(baseline, old) else ""


def _lost_accuracy(new: Figures, old: Figures) -> Iterator[str]:
    for name, now in new.accuracy.items():
        then = old.accuracy.get(name)
        if then is None or then.pairs != now.pairs:
            continue
        if now.bad_percent > then.bad_percent + _BAD_RATE_SLACK_POINTS:
            yield f"has {now.bad_percent:.2f}% bad on {name}, from {then.bad_percent:.2f}%."
