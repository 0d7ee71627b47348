"""One case's time over another's, taken within the turns that they shared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgestereo.bench.cases import MATCHERS, SGBM
from edgestereo.bench.records import Figures, Results, Row


class Ratio(NamedTuple):
    median: float
    spread_percent: float | None  # None where the two cases shared no turn


def spread_percent(values: Sequence[float]) -> float:
    """The interquartile range, over the median."""
    low, median, high = np.percentile(values, [25, 50, 75]).tolist()
    return float(100 * (high - low) / median)


def times_sgbm(results: Results, row: Row) -> Ratio | None:
    return times_reference(results, row, SGBM)


def times_reference(results: Results, row: Row, reference: str) -> Ratio | None:
    """The row's host-to-host time over a reference's, at the same size in the same sweep.

    The reference is `sgbm`, `stereobm`, or the row's own model on `BACKEND[:PRECISION]`. The
    result is None where either did not run.
    """
    found = (each for each in results.rows if _is_reference(each, row, reference))
    other = next(found, None)
    if not row.figures or not other or not other.figures:
        return None
    if ratios := _ratios_by_turn(row.figures, other.figures):
        return Ratio(float(np.median(ratios)), spread_percent(ratios))
    # Cases of different groups share no turn, but each shared its own with SGBM.
    if reference != SGBM:
        ours, theirs = times_sgbm(results, row), times_sgbm(results, other)
        if ours and theirs:
            return Ratio(ours.median / theirs.median, None)
    return Ratio(row.figures.host.p50_ms / other.figures.host.p50_ms, None)


def _is_reference(other: Row, row: Row, reference: str) -> bool:
    if not row.figures or not other.figures or other.case.size != row.case.size:
        return False
    if reference in MATCHERS:
        return other.case.model == reference
    ours, theirs = row.figures.identity, other.figures.identity
    same_network = all(
        getattr(ours, key) == getattr(theirs, key) for key in ("name", "sha256", "iterations")
    )
    return same_network and reference in (theirs.backend, f"{theirs.backend}:{theirs.precision}")


def _ratios_by_turn(ours: Figures, theirs: Figures) -> list[float]:
    their_ms = {turn.number: turn.host_ms for turn in theirs.turns}
    return [turn.host_ms / their_ms[turn.number] for turn in ours.turns if turn.number in their_ms]
