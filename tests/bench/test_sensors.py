from types import SimpleNamespace

import pynvml

from edgestereo.bench import sensors
from edgestereo.bench.records import (
    Sensors,
)
from tests.bench.support import write_tree


def rails(chip, *named_milliamps):
    files = {f"sys/class/hwmon/{chip}/name": "ina3221"}
    for channel, (name, milliamps) in enumerate(named_milliamps, 1):
        values = {
            f"in{channel}_label": name,
            f"in{channel}_input": 5000,
            f"curr{channel}_input": milliamps,
        }
        files |= {f"sys/class/hwmon/{chip}/{key}": value for key, value in values.items()}
    return files


def test_an_orin_nx_reports_its_input_rail(tmp_path, monkeypatch):
    write_tree(
        tmp_path,
        rails("hwmon1", ("VDD_IN", 3000), ("VDD_CPU_GPU_CV", 1500), ("VDD_SOC", 700))
        | {
            "sys/class/devfreq/17000000.gpu/cur_freq": 918_000_000,
            "sys/class/thermal/cooling_device0/type": "pwm-fan",
            "sys/class/thermal/cooling_device0/cur_state": 2,
            "sys/class/thermal/cooling_device1/type": "devfreq-17000000.gpu",
            "sys/class/thermal/cooling_device1/cur_state": 0,
            "bin/nvpmodel": "#!/bin/sh\necho 'NV Power Mode: MAXN_SUPER'; echo 2",
        },
    )
    (tmp_path / "bin/nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    probe = sensors.JetsonProbe(tmp_path)
    assert probe() == Sensors(watts=15, gpu_clock_mhz=918, power_mode="MAXN_SUPER", throttled=False)
    write_tree(tmp_path, {"sys/class/thermal/cooling_device1/cur_state": 3})
    assert probe().throttled


def test_an_agx_orin_reports_the_sum_of_its_separate_rails(tmp_path, monkeypatch):
    first = rails("hwmon1", ("VDD_GPU_SOC", 1000), ("VDD_CPU_CV", 400), ("VIN_SYS_5V0", 800))
    second = rails("hwmon2", ("NC", 50), ("VDDQ_VDD2_1V8AO", 200))
    write_tree(tmp_path, first | second | {"var/lib/nvpmodel/status": "pmode:0002 fmode:quiet"})
    monkeypatch.setenv("PATH", "")
    assert sensors.JetsonProbe(tmp_path)() == Sensors(watts=11, power_mode="mode 2")


def test_nvml_gives_what_it_supports(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    used_bytes, milliwatts = iter([1e9, 1.2e9, 1.5e9]), iter([100_000, 200_000])
    reasons = iter([pynvml.nvmlClocksEventReasonGpuIdle, pynvml.nvmlClocksEventReasonSwPowerCap])
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda _: "handle",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=next(used_bytes)),
        "nvmlDeviceGetPowerUsage": lambda _: next(milliwatts),
        "nvmlDeviceGetEnforcedPowerLimit": lambda _: 250_000,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda _: next(reasons),
        "nvmlDeviceGetClockInfo": unsupported,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    probe = sensors.NvmlProbe("0000:01:00.0")
    samples = [probe(), probe()]
    assert not samples[0].throttled
    expected = Sensors(watts=150, gpu_memory_mb=500, power_mode="limit 250 W", throttled=True)
    assert sensors.summarise(samples) == expected
