"""Fusing a program's steps into phases, and sharing memory between its tensors."""

import bisect
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from edgestereo.runtime.backends.native.program import (
    CACHE_LINE_BYTES,
    FLOAT_BYTES,
    NO_TENSOR,
    Argument,
    Buffer,
    Program,
    Step,
    Tensor,
    round_up,
)


class Phase(NamedTuple):
    """As in csrc/executor.cpp: steps that each task runs through, one after another."""

    first_step: int
    end_step: int
    tasks: int


class Pointer(NamedTuple):
    word: int
    buffer: Buffer
    offset_bytes: int


@dataclass
class _Lifetime:
    first_step: int
    last_step: int
    own_row_only: bool


class Allocation(NamedTuple):
    """A buffer's size, and the first and last step or phase in which it is in use."""

    size_bytes: int
    first: int
    last: int


@dataclass
class Plan:
    """A program as the executor takes it, except for the addresses of its buffers."""

    steps: list[Step]
    phases: list[Phase] = field(default_factory=list)
    # Buffers that all threads share are in use for whole phases.
    shared: dict[Buffer, Allocation] = field(default_factory=dict)
    # Scratch memory, and tensors that live inside one phase: each thread has one row of those.
    private: dict[Buffer, Allocation] = field(default_factory=dict)
    words: list[int] = field(default_factory=list)  # every step's arguments
    first_words: list[int] = field(default_factory=lambda: [0])  # by step, and then the end
    pointers: list[Pointer] = field(default_factory=list)


def plan_program(program: Program) -> Plan:
    plan = Plan(program.steps)
    lifetimes = _fuse(plan)
    phase_of = [n for n, phase in enumerate(plan.phases) for _ in range(*phase[:2])]
    for buffer, lifetime in lifetimes.items():
        first, last = phase_of[lifetime.first_step], phase_of[lifetime.last_step]
        row_bytes = buffer.row_floats * FLOAT_BYTES
        if buffer.array is None and first == last and lifetime.own_row_only:
            plan.private[buffer] = Allocation(row_bytes, lifetime.first_step, lifetime.last_step)
        elif buffer.array is None:
            plan.shared[buffer] = Allocation(buffer.rows * row_bytes, first, last)
    for step in plan.steps:
        for argument in step.arguments:
            _encode(plan, argument)
        plan.first_words.append(len(plan.words))
    return plan


def _uses(step: Step) -> Iterator[tuple[Buffer, bool]]:
    """Yield each of a step's buffers, and whether a task touches only its own row of it."""
    for argument in step.arguments:
        if isinstance(argument, Buffer):
            yield argument, True
        elif isinstance(argument, Tensor) and argument.buffer is not NO_TENSOR.buffer:
            own_row = step.by_rows and argument.height == step.tasks and not argument.any_row
            yield argument.buffer, own_row


def _fuse(plan: Plan) -> dict[Buffer, _Lifetime]:
    """Group steps into phases. A new one starts where a task needs another task's result."""
    lifetimes: dict[Buffer, _Lifetime] = {}
    for number, step in enumerate(plan.steps):
        uses, last = list(_uses(step)), plan.phases[-1] if plan.phases else None
        if (
            last is not None
            and last.tasks == step.tasks
            and all(
                own_row and lifetimes[buffer].own_row_only
                for buffer, own_row in uses
                if buffer in lifetimes and lifetimes[buffer].first_step >= last.first_step
            )
        ):
            plan.phases[-1] = last._replace(end_step=number + 1)
        else:
            plan.phases.append(Phase(number, number + 1, step.tasks))
        for buffer, own_row in uses:
            lifetime = lifetimes.setdefault(buffer, _Lifetime(number, number, own_row))
            lifetime.last_step, lifetime.own_row_only = number, lifetime.own_row_only and own_row
    return lifetimes


def _encode(plan: Plan, argument: Argument) -> None:
    words = plan.words
    if isinstance(argument, int):
        words.append(argument)
    elif isinstance(argument, float):
        words += struct.unpack("q", struct.pack("d", argument))
    elif isinstance(argument, Tensor):
        buffer, plane_stride = argument.buffer, argument.plane_stride
        if buffer is not NO_TENSOR.buffer:
            offset_bytes = argument.first_plane * plane_stride * FLOAT_BYTES
            plan.pointers.append(Pointer(len(words), buffer, offset_bytes))
        row_stride = 0 if buffer in plan.private else buffer.row_floats
        words += [0, argument.height, argument.width, argument.planes, row_stride, plane_stride]
    else:
        buffer = argument if isinstance(argument, Buffer) else Buffer(0, 0, argument)
        plan.pointers.append(Pointer(len(words), buffer, 0))
        words.append(0)


def pack(allocations: Mapping[Buffer, Allocation]) -> tuple[dict[Buffer, int], int]:
    """Return the buffers' offsets in one block of memory, and that block's size.

    Each buffer takes the first gap that fits. They must be in the order of their first use.
    """
    offsets, total_bytes = {}, 0
    held: list[tuple[int, int, int]] = []  # start, end and last use
    for buffer, allocation in allocations.items():
        held = [each for each in held if each[2] >= allocation.first]
        size_bytes, start = round_up(allocation.size_bytes, CACHE_LINE_BYTES), 0
        for other_start, other_end, _ in held:
            if start + size_bytes <= other_start:
                break
            start = other_end
        bisect.insort(held, (start, start + size_bytes, allocation.last))
        offsets[buffer], total_bytes = start, max(total_bytes, start + size_bytes)
    return offsets, total_bytes
