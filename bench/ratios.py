"""One case's time divided by another's, within the turns in which both ran."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgestereo.bench.records import Timing


class Ratio(NamedTuple):
    median: float
    spread_percent: float | None  # None where the two cases shared no turn


def spread_percent(values: Sequence[float]) -> float:
    """Return the interquartile range as a percentage of the median."""
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return float(100 * (high - low) / median)


def time_ratio(timing: Timing, reference: str = "sgbm") -> Ratio | None:
    """Return a case's host-to-host time over a reference's, at the same size in the same sweep.

    The reference is `sgbm`, `stereobm`, or the case's own model on `BACKEND[:PRECISION]`. The
    result is None if the reference did not run.
    """
    candidates = (each for each in timing.results.timings() if each.case.size == timing.case.size)
    other = next((each for each in candidates if _is_reference(each, timing, reference)), None)
    if other is None:
        return None
    other_ms = {turn.number: turn.host_ms for turn in other.metrics.turns}
    shared = [turn for turn in timing.metrics.turns if turn.number in other_ms]
    if ratios := [turn.host_ms / other_ms[turn.number] for turn in shared]:
        return Ratio(float(np.median(ratios)), spread_percent(ratios))
    # Cases of different groups share no turn, but each shared its own with SGBM.
    if reference != "sgbm" and (ours := time_ratio(timing)) and (theirs := time_ratio(other)):
        return Ratio(ours.median / theirs.median, None)
    return Ratio(timing.metrics.host.p50_ms / other.metrics.host.p50_ms, None)


def _is_reference(other: Timing, timing: Timing, reference: str) -> bool:
    if other.case.is_opencv:
        return other.case.model == reference
    ours, theirs = timing.metrics.identity, other.metrics.identity
    same_network = all(
        getattr(ours, key) == getattr(theirs, key) for key in ("name", "sha256", "iterations")
    )
    return same_network and reference in (theirs.backend, f"{theirs.backend}:{theirs.precision}")
