"""Signs that something else on the machine changed a case's times."""

import statistics

from edgestereo.bench.ratios import spread_percent, times_sgbm
from edgestereo.bench.records import Results, Row

_MAX_SPREAD_PERCENT = 15
_MAX_FOREIGN_CPU_PERCENT = 10
# The network is a part of the whole frame, so only noise can make it the slower.
_MAX_NETWORK_OVER_HOST = 1.05
# A stall in one turn leaves the medians and spreads as they were, but not the frame rate.
_MAX_MEAN_OVER_MEDIAN = 1.15


def find_disturbances(results: Results, row: Row) -> list[str]:
    """A phrase for each sign that the row shows."""
    if (figures := row.figures) is None:
        return []
    signs = []
    shares = [turn.network_ms / turn.host_ms for turn in figures.turns]
    network_share = statistics.median(shares or [figures.network.p50_ms / figures.host.p50_ms])
    if network_share > _MAX_NETWORK_OVER_HOST:
        signs.append(f"the network alone took {network_share - 1:.0%} longer than a whole frame")
    if (mean_share := figures.host.mean_ms / figures.host.p50_ms) > _MAX_MEAN_OVER_MEDIAN:
        signs.append(f"slow frames put its mean time {mean_share - 1:.0%} above its median")
    if not figures.turns:
        return signs
    ratio = times_sgbm(results, row)
    spreads = {
        "its time": spread_percent([turn.host_ms for turn in figures.turns]),
        "its ratio to SGBM": ratio.spread_percent if ratio else None,
    }
    signs += [
        f"{subject} varied by {percent:.0f}% between turns"
        for subject, percent in spreads.items()
        if percent is not None and percent > _MAX_SPREAD_PERCENT
    ]
    foreign = [each for turn in figures.turns if (each := turn.foreign_cpu_percent) is not None]
    if foreign and (percent := statistics.median(foreign)) > _MAX_FOREIGN_CPU_PERCENT:
        signs.append(f"other work took {percent:.0f}% of the CPU")
    return signs
