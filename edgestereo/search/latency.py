"""Measuring an architecture's latency, with random weights."""

import time
import timeit

from edgestereo.errors import InputError
from edgestereo.export.samples import scene_samples
from edgestereo.models.torch_models import UntrainedModel
from edgestereo.network.padding import padded_size
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.runtime.backends.registry import BACKENDS
from edgestereo.runtime.machine import describe_machine
from edgestereo.runtime.session import Session
from edgestereo.search.settings import StudyOptions, Timing

_MIN_RUNS, _MIN_SECONDS = 5, 0.25


def plan_timing(spec: ArchitectureSpec, options: StudyOptions) -> Timing:
    session = Session(UntrainedModel("a candidate", spec), options.backend, options.precision)
    name, precision = session.backend.name, session.precision
    return Timing(backend=name, precision=precision, size=options.size, device=_device(name))


def _device(backend: str) -> str:
    machine = describe_machine()
    cpu = f"{machine.cpu}, {machine.cores} core{'s' * (machine.cores > 1)}"
    return machine.gpu if BACKENDS[backend].on_gpu and machine.gpu else cpu


def check_device(timing: Timing | None) -> None:
    if timing and timing.device != (here := _device(timing.backend)):
        raise InputError(
            f"The study was timed on {timing.device}, and this is {here}. Add trials on that "
            "device, ask for no more trials than the study holds, or choose another folder."
        )


def measure_latency_ms(spec: ArchitectureSpec, timing: Timing) -> float:
    """Return the fastest of several runs, since warm-up and other programs only add time."""
    model, size = UntrainedModel("a candidate", spec, simplify=False), padded_size(timing.size)
    inputs = next(scene_samples(size, 1))
    seconds: list[float] = []
    with Session(model, timing.backend, timing.precision) as session:
        session.run(inputs)
        deadline = time.perf_counter() + _MIN_SECONDS
        while len(seconds) < _MIN_RUNS or time.perf_counter() < deadline:
            seconds.append(timeit.timeit(lambda: session.run_network(inputs), number=1))
    return round(1000 * min(seconds), 3)
