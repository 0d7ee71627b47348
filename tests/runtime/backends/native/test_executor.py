"""Fusion, the sharing of memory, and the threads."""

import multiprocessing
import threading
import tracemalloc
from contextlib import closing
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model
from edgestereo.runtime.backends.base import SessionOptions
from edgestereo.runtime.backends.native.backend import NativeBackend
from edgestereo.runtime.backends.native.gru import pool
from edgestereo.runtime.backends.native.plan import Allocation, pack, plan_program
from edgestereo.runtime.backends.native.program import Buffer, Program
from edgestereo.runtime.backends.native.resample import to_blocked, to_planar
from tests.live_support import wait_for
from tests.support import shifted_pair

SIZE = Size(224, 96)
INPUTS = dict(zip(("left", "right"), np.array(shifted_pair(10, *SIZE))[:, None], strict=True))


def open_backend(size=SIZE, iterations=None):
    return closing(NativeBackend(SessionOptions(load_model("zero-rt", iterations), size, "fp32")))


def thread_ids():
    return {path.name for path in Path("/proc/self/task").iterdir()}


def test_steps_fuse_until_one_needs_another_row():
    program = Program(lanes=8)
    (source := program.planar(2, 4, 3)).pin()
    passing = to_blocked(program, source)
    finished = to_blocked(program, to_planar(program, passing))
    program.add_rows("needs_neighbours", 2, finished.with_halo())
    pool(program, finished)
    plan = plan_program(program)
    assert plan.phases == [(0, 3, 2), (3, 4, 2), (4, 5, 1)]
    assert plan.private[passing.buffer].size_bytes == 4 * passing.buffer.row_floats
    assert plan.shared[finished.buffer] == (2 * 4 * finished.buffer.row_floats, 0, 2)


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(0, 9), st.integers(0, 4)), max_size=30))
def test_buffers_that_are_in_use_together_never_overlap(drawn):
    drawn.sort(key=lambda each: each[1])
    allocations = {
        Buffer(0, 0): Allocation(size, first, first + lifetime) for size, first, lifetime in drawn
    }
    offsets, total_bytes = pack(allocations)
    assert all(
        at % 64 == 0 and at + allocations[b].size_bytes <= total_bytes for b, at in offsets.items()
    )
    for one, later in combinations(allocations, 2):
        if allocations[later].first <= allocations[one].last:
            low, high = sorted((one, later), key=offsets.get)
            assert offsets[low] + allocations[low].size_bytes <= offsets[high]


def test_working_memory_grows_with_the_pixels_and_not_with_the_iterations():
    def working_bytes(*arguments):
        with open_backend(*arguments) as backend:
            return backend._executor.shared.size

    kitti_bytes = working_bytes(Size(1242, 375))
    assert working_bytes(Size(3928, 1186)) <= 10 * kitti_bytes
    assert working_bytes(Size(1242, 375), 40) <= 1.2 * kitti_bytes


def test_any_count_of_threads_gives_the_same_bits(monkeypatch):
    maps_px = []
    for cores in (1, 2, 7, 64):
        monkeypatch.setattr(cv2, "getNumberOfCPUs", lambda cores=cores: cores)
        with open_backend() as backend:
            maps_px += [backend.run(INPUTS)["disparity"].copy() for _ in range(3)]
    assert np.median(maps_px[0]) == pytest.approx(10, abs=0.3)
    assert all(np.array_equal(each, maps_px[0]) for each in maps_px)


def test_each_core_has_a_thread_that_sleeps_between_frames_and_ends_on_close(monkeypatch):
    monkeypatch.setattr(cv2, "getNumberOfCPUs", lambda: 4)
    before = thread_ids()
    with open_backend() as backend:
        workers = thread_ids() - before
        backend.run(INPUTS)
        assert len(workers) == 3
        statuses = [Path(f"/proc/self/task/{each}/status") for each in workers]
        wait_for(lambda: all("S (sleeping)" in path.read_text() for path in statuses))
    wait_for(lambda: not thread_ids() & workers)


def test_a_frame_allocates_no_array_and_leaves_the_callers_arithmetic_alone():
    with open_backend() as backend:
        tracemalloc.start()
        backend.run(INPUTS)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 4000
    assert np.float32(1e-37) / np.float32(100) > 0, "denormal numbers are still flushed to zero"


def test_python_runs_while_a_frame_does():
    with open_backend(Size(640, 480), iterations=60) as backend:
        executor = backend._executor
        seconds = np.zeros((executor.threads, len(executor.plan.steps)))
        (frame := threading.Thread(target=executor.run, args=[seconds])).start()
        seen_midway = False
        while frame.is_alive():
            seen_midway |= bool(seconds[:, 0].any() and not seconds[:, -1].any())
    assert seen_midway


def test_a_forked_process_runs_and_closes_what_its_parent_opened():
    def child():
        assert np.array_equal(backend.run(INPUTS)["disparity"], expected_px)
        backend.close()

    with open_backend() as backend:
        expected_px = backend.run(INPUTS)["disparity"].copy()
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
    assert process.exitcode == 0
