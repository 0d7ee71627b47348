"""Ways to run a program: on an installed build, or in the harness."""

import platform
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from edgestereo.runtime.backends.native.builds import BUILDS, SOURCE_FOLDER, Build
from edgestereo.runtime.backends.native.executor import Executor
from edgestereo.runtime.backends.native.library import Library, runnable_builds
from edgestereo.runtime.backends.native.plan import plan_program
from tests.support import run

THREADS = 3
_MEMORY_CHECKS = "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


class InstalledRunner:
    def __init__(self, build):
        if build not in runnable_builds():
            pytest.skip(f"this CPU has no {build.name}")
        self._library, self.lanes = Library(build), build.lanes

    def __call__(self, program):
        with closing(Executor(plan_program(program), self._library, THREADS)) as executor:
            # NaN shows any read of memory that no step wrote.
            executor.shared[:] = executor.private[:] = 0xFF
            executor.run()


class Harness(NamedTuple):
    build: Build
    flags: tuple = ()
    compiler: str = "g++"
    launcher: tuple = ()


# With no CPU flags, the compiler splits wide vectors, so any CPU runs the logic of any width.
HARNESSES = {
    **{f"sanitised-{n}-lanes": Harness(Build("", n), _MEMORY_CHECKS) for n in (4, 8, 16)},
    "thread-sanitised": Harness(
        Build("", 4),
        ("-O1", "-g", "-fsanitize=thread"),
        # GCC 12's runtime cannot place its shadow memory among randomised addresses.
        launcher=("setarch", platform.machine(), "--addr-no-randomize"),
    ),
    "neon-under-qemu": Harness(
        BUILDS["aarch64"][0],
        compiler="aarch64-linux-gnu-g++",
        launcher=("qemu-aarch64-static", "-L", "/usr/aarch64-linux-gnu"),
    ),
}


class HarnessRunner:
    def __init__(self, harness, folder):
        for program in (harness.compiler, *harness.launcher[:1]):
            if not shutil.which(program):
                pytest.skip(f"needs {program}")
        self.lanes, self._command = harness.build.lanes, [*harness.launcher, folder / "harness"]
        sources = [path for path in SOURCE_FOLDER.glob("*.cpp") if path.stem != "executor"]
        sources.append(Path(__file__).with_name("harness.cpp"))
        flags = *harness.build.flags, *harness.flags, "-Wno-psabi", f"-I{SOURCE_FOLDER}"
        run(harness.compiler, *flags, *sources, "-rdynamic", "-ldl", "-o", self._command[-1])

    def __call__(self, program):
        plan = plan_program(program)
        buffers = list(dict.fromkeys(pointer.buffer for pointer in plan.pointers))
        numbers = {buffer: number for number, buffer in enumerate(buffers)}
        arrays = [buffer.array for buffer in buffers if buffer.array is not None]
        allocations = plan.shared | plan.private
        lists = [
            [THREADS],
            plan.words,
            plan.phases,
            [(word, numbers[buffer], offset) for word, buffer, offset in plan.pointers],
            [
                (allocations[buffer].size_bytes, THREADS if buffer in plan.private else 1, 0)
                if buffer in allocations
                else (buffer.array.nbytes, 1, 1)
                for buffer in buffers
            ],
            plan.first_words[:-1],
        ]
        parts = [np.array(each, np.int64).tobytes() for each in lists]
        parts += [step.kernel.encode() for step in plan.steps]
        given = [len(part).to_bytes(8, "little") + part for part in parts]
        given += [array.tobytes() for array in arrays]
        ended = subprocess.run(self._command, input=b"".join(given), capture_output=True)
        assert ended.returncode == 0, ended.stderr.decode()
        start = 0
        for array in arrays:
            array.flat = np.frombuffer(ended.stdout, array.dtype, array.size, start)
            start += array.nbytes
