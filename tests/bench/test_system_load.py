from types import SimpleNamespace

from edgestereo.bench import system_load
from tests.bench.support import write_tree


def test_a_worker_waits_for_its_spinning_threads(monkeypatch):
    naps = []
    clock = SimpleNamespace(sleep=naps.append, process_time=lambda: sum(naps[:3]))
    monkeypatch.setattr(system_load, "time", clock)
    system_load.wait_until_idle()
    assert len(naps) == 4


def test_foreign_cpu_time_is_that_of_others_on_the_allowed_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(system_load, "_CPU_STATISTICS", tmp_path / "stat")
    system = SimpleNamespace(sched_getaffinity=lambda _: {0, 1}, sysconf=lambda _: 100)
    monkeypatch.setattr(system_load, "os", system)

    def times(wall_s, own_s, allowed, other):
        clock = SimpleNamespace(perf_counter=lambda: wall_s, process_time=lambda: own_s)
        monkeypatch.setattr(system_load, "time", clock)
        write_tree(tmp_path, {"stat": f"cpu {other}\ncpu0 {allowed}\ncpu1 {allowed}\ncpu2 {other}"})
        return system_load.read_cpu_times()

    before = times(0, 0, "0 0 0 0 0 0 0 0 0 0", "0 0 0 0 0 0 0 0 0 0")
    # On each core: 50 ticks of user time, 10 of system time, 20 idle, and 20 stolen.
    after = times(1, 1, "50 0 10 15 5 0 0 20 0 0", "100 0 0 0 0 0 0 0 0 0")
    assert system_load.foreign_cpu_percent(before, after) == 30
    assert system_load.foreign_cpu_percent(before, after._replace(wall_s=0.01)) is None


def test_a_container_limits_the_available_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(system_load, "_MEMORY_INFO", tmp_path / "info")
    monkeypatch.setattr(system_load, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    for limit, expected_mb in {"max": 4096, 2_000_000_000: 2000}.items():
        write_tree(tmp_path, {"info": "MemFree: 9 kB\nMemAvailable:  4000000 kB", "limit": limit})
        assert system_load.available_memory_mb() == expected_mb
