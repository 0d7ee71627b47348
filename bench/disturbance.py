"""Signs that something else on the machine changed a case's times."""

import statistics

from edgestereo.bench.ratios import spread_percent, time_ratio
from edgestereo.bench.records import Timing

_MAX_SPREAD_PERCENT = 15
_MAX_FOREIGN_CPU_PERCENT = 10
# The network is a part of the whole frame, so only noise can make it the slower.
_MAX_NETWORK_OVER_HOST = 1.05
# A stall in one turn leaves the medians and spreads as they were, but not the frame rate.
_MAX_MEAN_OVER_MEDIAN = 1.15


def find_disturbances(timing: Timing) -> list[str]:
    """Return a phrase for each sign that the timing is unreliable."""
    metrics, signs = timing.metrics, []
    shares = [turn.network_ms / turn.host_ms for turn in metrics.turns]
    network_share = statistics.median(shares or [metrics.network.p50_ms / metrics.host.p50_ms])
    if network_share > _MAX_NETWORK_OVER_HOST:
        signs.append(f"the network alone took {network_share - 1:.0%} longer than a whole frame")
    if (mean_share := metrics.host.mean_ms / metrics.host.p50_ms) > _MAX_MEAN_OVER_MEDIAN:
        signs.append(f"slow frames put its mean time {mean_share - 1:.0%} above its median")
    if not metrics.turns:
        return signs
    ratio = time_ratio(timing)
    spreads = {
        "its time": spread_percent([turn.host_ms for turn in metrics.turns]),
        "its ratio to SGBM": ratio.spread_percent if ratio else None,
    }
    signs += [
        f"{subject} varied by {percent:.0f}% between turns"
        for subject, percent in spreads.items()
        if percent is not None and percent > _MAX_SPREAD_PERCENT
    ]
    foreign = [each for turn in metrics.turns if (each := turn.foreign_cpu_percent) is not None]
    if foreign and (percent := statistics.median(foreign)) > _MAX_FOREIGN_CPU_PERCENT:
        signs.append(f"other work took {percent:.0f}% of the CPU")
    return signs
