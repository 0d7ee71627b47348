"""Power, clocks and throttling: NVML on desktop GPUs, and sysfs on a Jetson."""

import re
import statistics
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from edgestereo.bench.records import Sensors
from edgestereo.runtime import gpu
from edgestereo.runtime.machine import read_system_file

Probe = Callable[[], Sensors]
_SAMPLE_EVERY_S = 0.2
_THROTTLE_REASONS = (
    pynvml.nvmlClocksEventReasonSwPowerCap
    | pynvml.nvmlClocksEventReasonHwSlowdown
    | pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
)


def find_probe(*, on_gpu: bool) -> Probe:
    """Return a function that reads this machine's sensors, or gives empty readings."""
    # A Jetson's power rails cover its CPU too. Its NVML, where there is one, reports zeros.
    if gpu.TEGRA_RELEASE.exists():
        return JetsonProbe(Path("/"))
    if on_gpu and (found := gpu.find_gpu()):
        with suppress(pynvml.NVMLError):
            return NvmlProbe(found.pci_bus_id)
    return Sensors


class NvmlProbe:
    def __init__(self, pci_bus_id: str) -> None:
        pynvml.nvmlInit()
        # NVML numbers GPUs differently from CUDA, and ignores CUDA_VISIBLE_DEVICES.
        self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        self._idle_memory = self._query(pynvml.nvmlDeviceGetMemoryInfo)

    def _query(self, function: Any, *arguments: int) -> Any:
        try:
            return function(self._handle, *arguments)
        except pynvml.NVMLError:
            return None

    def __call__(self) -> Sensors:
        milliwatts = self._query(pynvml.nvmlDeviceGetPowerUsage)
        limit_mw = self._query(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        reasons = self._query(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        memory, idle = self._query(pynvml.nvmlDeviceGetMemoryInfo), self._idle_memory
        return Sensors(
            watts=milliwatts / 1000 if milliwatts else None,
            gpu_clock_mhz=self._query(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            gpu_memory_mb=(memory.used - idle.used) / 1e6 if memory and idle else None,
            power_mode=f"limit {limit_mw / 1000:g} W" if limit_mw else None,
            throttled=None if reasons is None else bool(reasons & _THROTTLE_REASONS),
        )


def _read_int(path: Path) -> int | None:
    text = read_system_file(path) or ""
    return int(text) if text.isdecimal() else None


class JetsonProbe:
    def __init__(self, root: Path) -> None:
        self._classes = root / "sys/class"
        self._power_mode = _nvpmodel_name() or _nvpmodel_number(root)

    def __call__(self) -> Sensors:
        clocks = [*self._classes.glob("devfreq/*gpu*"), *self._classes.glob("devfreq/*.ga10b")]
        hertz = _read_int(min(clocks) / "cur_freq") if clocks else None
        return Sensors(
            watts=self._watts(),
            gpu_clock_mhz=hertz and hertz / 1e6,
            power_mode=self._power_mode,
            throttled=self._throttled(),
        )

    def _watts(self) -> float | None:
        rails_w = {}
        for label in self._classes.glob("hwmon/hwmon*/in[123]_label"):
            channel, chip = label.name[2], label.parent
            millivolts = _read_int(chip / f"in{channel}_input")
            milliamps = _read_int(chip / f"curr{channel}_input")
            if read_system_file(chip / "name") == "ina3221" and millivolts and milliamps:
                rails_w[read_system_file(label)] = millivolts * milliamps / 1e6
        rails_w.pop("NC", None)
        rails_w.pop("VDDQ_VDD2_1V8AO", None)  # an AGX Orin counts it in VIN_SYS_5V0 too
        # Where a board measures its input, the other rails are parts of that.
        return rails_w.get("VDD_IN") or sum(rails_w.values()) or None

    def _throttled(self) -> bool | None:
        states = [
            _read_int(device / "cur_state")
            for device in self._classes.glob("thermal/cooling_device*")
            if re.search("cpufreq|devfreq.*g|throttle", read_system_file(device / "type") or "")
        ]
        return any(states) if states else None


def _nvpmodel_name() -> str | None:
    try:
        result = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(r"NV Power Mode: *(\S+)", result.stdout)
    return match[1] if match else None


def _nvpmodel_number(root: Path) -> str | None:
    match = re.search(r"pmode:(\d+)", read_system_file(root / "var/lib/nvpmodel/status") or "")
    return f"mode {int(match[1])}" if match else None


@contextmanager
def sampling(probe: Probe) -> Iterator[list[Sensors]]:
    """Sample the probe during the block. The first sample waits for the load to take effect."""
    samples: list[Sensors] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_EVERY_S):
            samples.append(probe())

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def summarise(samples: list[Sensors]) -> Sensors:
    def readings(name: str) -> list[Any]:
        return [value for each in samples if (value := getattr(each, name)) is not None]

    def mean(name: str) -> float | None:
        return round(statistics.fmean(readings(name)), 2) if readings(name) else None

    return Sensors(
        watts=mean("watts"),
        gpu_clock_mhz=mean("gpu_clock_mhz"),
        gpu_memory_mb=max(readings("gpu_memory_mb"), default=None),
        power_mode=next(iter(readings("power_mode")), None),
        throttled=max(readings("throttled"), default=None),
    )
