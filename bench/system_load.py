"""How much of the machine's CPU time and memory is in use, as Linux reports it (else None)."""

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from edgestereo.runtime.machine import read_system_file

_CPU_STATISTICS, _MEMORY_INFO = Path("/proc/stat"), Path("/proc/meminfo")
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
# The kernel counts CPU time in ticks of up to 10 ms, so shorter spans cannot be measured.
_MIN_SPAN_S, _IDLE_CHECK_S = 0.1, 0.02
_IDLE_SHARE, _MAX_IDLE_CHECKS = 0.1, 50


class CpuTimes(NamedTuple):
    wall_s: float
    own_s: float
    busy_s: float  # of the cores that this process may use, with the time that a hypervisor stole
    cores: int


def read_cpu_times() -> CpuTimes | None:
    text = read_system_file(_CPU_STATISTICS)
    if not text:
        return None
    allowed = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = [row for row in map(str.split, text.splitlines()) if row and row[0] in allowed]
    # The columns are user, nice, system, idle, iowait, irq, softirq and steal.
    busy_ticks = sum(int(each) for row in rows for each in row[1:4] + row[6:9])
    busy_s = busy_ticks / os.sysconf("SC_CLK_TCK")
    return CpuTimes(time.perf_counter(), time.process_time(), busy_s, len(rows)) if rows else None


def foreign_cpu_percent(before: CpuTimes | None, after: CpuTimes | None) -> float | None:
    """Return the share of the cores' time that other processes or a hypervisor took."""
    if not before or not after or (span_s := after.wall_s - before.wall_s) < _MIN_SPAN_S:
        return None
    foreign_s = (after.busy_s - before.busy_s) - (after.own_s - before.own_s)
    return round(100 * max(0, foreign_s) / (span_s * after.cores), 1)


def wait_until_idle() -> None:
    """Wait, for a second at most, until this process's threads sleep.

    The thread pools of ONNX Runtime, OpenMP and OpenCV spin for a while after their last job.
    """
    for _ in range(_MAX_IDLE_CHECKS):
        before_s = time.process_time()
        time.sleep(_IDLE_CHECK_S)
        if time.process_time() - before_s < _IDLE_SHARE * _IDLE_CHECK_S:
            return


def _read_mb(path: Path, key: str) -> float | None:
    match = re.search(rf"{key}:\s*(\d+) kB", read_system_file(path) or "")
    return int(match[1]) * 1024 / 1e6 if match else None


def peak_memory_mb() -> float | None:
    # getrusage would report the parent's peak, which survives exec.
    peak_mb = _read_mb(Path("/proc/self/status"), "VmHWM")
    return peak_mb and round(peak_mb, 1)


def available_memory_mb() -> float | None:
    """Return the memory that can still be allocated, up to a container's limit."""
    free_mb = _read_mb(_MEMORY_INFO, "MemAvailable")
    limits = (read_system_file(path) or "" for path in _CONTAINER_LIMITS)
    return free_mb and min([free_mb, *(int(each) / 1e6 for each in limits if each.isdecimal())])
