"""A planned program with its memory and threads, ready to run."""

import os
import weakref
from itertools import pairwise

import numpy as np

from edgestereo.formats.arrays import Array
from edgestereo.runtime.backends.native.library import Library
from edgestereo.runtime.backends.native.plan import Plan, pack
from edgestereo.runtime.backends.native.program import aligned_zeros


class Executor:
    """Allocates all memory at once, so that a run is one call into C++. It is not thread-safe."""

    def __init__(self, plan: Plan, library: Library, threads: int) -> None:
        self.plan, self.threads, self._functions = plan, threads, library.functions
        shared_at, shared_bytes = pack(plan.shared)
        private_at, private_bytes = pack(plan.private)
        self.shared = aligned_zeros((shared_bytes,), np.uint8)
        self.private = aligned_zeros((threads, private_bytes), np.uint8)
        shared_start = self.shared.ctypes.data
        private_starts = self.private.ctypes.data + np.arange(threads) * private_bytes
        tables = np.tile(np.array(plan.words, np.int64), (threads, 1))
        for word, buffer, offset_bytes in plan.pointers:
            if buffer.array is not None:
                tables[:, word] = buffer.array.ctypes.data + offset_bytes
            elif buffer in plan.shared:
                tables[:, word] = shared_start + shared_at[buffer] + offset_bytes
            else:
                tables[:, word] = private_starts + private_at[buffer] + offset_bytes
        calls = [
            (library.kernel_address(step.kernel, end - first), first)
            for step, (first, end) in zip(plan.steps, pairwise(plan.first_words), strict=True)
        ]
        steps, phases = np.array(calls, np.int64), np.array(plan.phases, np.int64)
        self._arrays = steps, phases, tables
        # The struct Program of csrc/executor.cpp.
        fields = steps.ctypes.data, phases.ctypes.data, len(phases), tables.ctypes.data
        self._program = np.array([*fields, len(plan.words), threads], np.int64)
        self._start_threads()

    def _start_threads(self) -> None:
        self._process = process = os.getpid()
        self._handle = handle = self._functions.open_executor(self._program.ctypes.data)
        close = self._functions.close_executor
        # A forked process has none of the threads, and would wait for them for ever.
        self._stop_threads = weakref.finalize(
            self, lambda: os.getpid() == process and close(handle)
        )
        # A daemon thread may be inside a run while Python exits.
        self._stop_threads.atexit = False

    def run(self, step_seconds: Array | None = None) -> None:
        """Run the program. Step times are added to `step_seconds`, (threads, steps) float64."""
        assert self._stop_threads.alive, "the executor is closed"
        if os.getpid() != self._process:
            self._start_threads()
        seconds = None if step_seconds is None else step_seconds.ctypes.data
        self._functions.run_executor(self._handle, seconds)

    def close(self) -> None:
        self._stop_threads()
