"""Changes of layout and of size: the kernels of csrc/resample.cpp."""

from edgestereo.runtime.backends.native.program import Program, Tensor


def to_planar(program: Program, blocked: Tensor) -> Tensor:
    planar = program.planar(blocked.height, blocked.width, blocked.channels)
    program.add_rows("to_planar", blocked.height, planar, blocked)
    return planar


def to_blocked(program: Program, planar: Tensor) -> Tensor:
    blocked = program.blocked(planar.height, planar.width, planar.channels)
    program.add_rows("to_blocked", planar.height, planar, blocked)
    return blocked


def enlarge_nearest(program: Program, coarse: Tensor) -> Tensor:
    output = program.blocked(2 * coarse.height, 2 * coarse.width, coarse.channels)
    program.add_rows("enlarge_nearest", output.height, output, coarse)
    return output


def add_enlarged(program: Program, fine: Tensor, coarse: Tensor) -> Tensor:
    """Return `fine` plus `coarse` enlarged bilinearly to twice its size."""
    output = program.blocked(fine.height, fine.width, fine.channels)
    program.add_rows("add_enlarged", output.height, output, fine, coarse)
    return output


def halve(program: Program, planar: Tensor) -> Tensor:
    """Return the mean of each 2x2 pixels."""
    output = program.planar(planar.height // 2, planar.width // 2, planar.channels)
    program.add_rows("halve", output.height, output, planar)
    return output
