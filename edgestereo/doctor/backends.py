"""Which back ends can run here, and whether they give the right answer."""

from edgestereo.errors import BackendError, EdgeStereoError
from edgestereo.export.engine import BuildProgress
from edgestereo.export.parity import measure_gap
from edgestereo.export.rewriting import reference_runner
from edgestereo.export.samples import parity_samples
from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record
from edgestereo.models.loading import load_model
from edgestereo.runtime.backends.base import Backend
from edgestereo.runtime.session import Session

_MODEL, _SIZE, _PAIRS = "zero-rt", Size(320, 160), 2


class BackendStatus(Record):
    name: str
    available: bool
    version: str | None = None
    precision: str | None = None
    gap_px: float | None = None  # from the FP32 reference, where it was run
    problem: str | None = None


def examine_backend(
    kind: type[Backend], *, run: bool, progress: BuildProgress | None = None
) -> BackendStatus:
    try:
        version = kind.check()
    except BackendError as reason:
        return BackendStatus(name=kind.name, available=False, problem=str(reason))
    status = BackendStatus(
        name=kind.name, available=True, version=version, precision=kind.default_precision()
    )
    if not run:
        return status
    try:
        return status.model_copy(update={"gap_px": _checked_gap_px(kind, progress)})
    except EdgeStereoError as reason:
        return status.model_copy(update={"problem": str(reason)})


def _checked_gap_px(kind: type[Backend], progress: BuildProgress | None) -> float:
    model, precision = load_model(_MODEL), kind.default_precision()
    with Session(model, kind.name, precision, progress=progress) as session:
        gap = measure_gap(session.run, reference_runner(model), parity_samples(_SIZE, _PAIRS))
    mean_px, *_ = gap.check(model.tolerance(precision), f"{_MODEL} in {precision}")
    return mean_px
