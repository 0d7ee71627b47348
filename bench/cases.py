"""Benchmark cases: the combinations of model, back end, precision and size to measure."""

from collections.abc import Sequence
from itertools import product

from edgestereo.evaluation.opencv_matchers import OPENCV_MATCHERS
from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record

KITTI_SIZE = Size(1242, 375)
USUAL_SIZES = (KITTI_SIZE, Size(640, 480), Size(960, 576), Size(1280, 720))
RAFT_BASELINES = ("raft-stereozero-rt", "raft-stereo-rt", "raft-stereozero", "raft-stereo")
EAGER = "torch-eager"
_STANDARD_MODELS = ("zero-rt", "zero")
# None is the back end's default precision.
_STANDARD_BACKENDS = (
    ("tensorrt", None),
    ("tensorrt", "int8"),
    ("onnxruntime-cuda", None),
    ("native", None),
    ("openvino", None),
    ("openvino", "fp32"),  # a sweep leaves it out where it is the default
    ("openvino", "int8"),
    ("onnxruntime", None),
)


class Case(Record):
    """One thing to measure. A field of None takes the model's or the back end's default."""

    model: str
    backend: str
    precision: str | None = None
    size: Size
    iterations: int | None = None

    @property
    def is_opencv(self) -> bool:
        return self.model in OPENCV_MATCHERS

    def __str__(self) -> str:
        iterations = self.iterations and f"{self.iterations} iterations"
        parts = (self.model, self.backend, self.precision, self.size, iterations)
        return " ".join(str(part) for part in parts if part)


def plan_cases(
    *,
    models: Sequence[str] = (),
    backends: Sequence[str] = (),
    precisions: Sequence[str | None] = (),
    sizes: Sequence[Size] = (),
    iterations: Sequence[int | None] = (),
    raft: bool = False,
) -> list[Case]:
    """Return every combination, and OpenCV's matchers. Defaults are the standard suite's."""
    setups: Sequence[tuple[str, str | None]] = _STANDARD_BACKENDS
    if backends or precisions:
        names = backends or [name for name, _ in _STANDARD_BACKENDS]
        setups = list(product(names, precisions or [None]))
    cases = []
    for size in sizes or [KITTI_SIZE]:
        cases += [Case(model=name, backend="opencv", size=size) for name in OPENCV_MATCHERS]
        chosen = list(product(models or _STANDARD_MODELS, setups, iterations or [None]))
        if raft:
            chosen += product(RAFT_BASELINES, [*setups, (EAGER, None)], [None])
        cases += [
            Case(model=model, backend=backend, precision=precision, size=size, iterations=count)
            for model, (backend, precision), count in chosen
            if model not in OPENCV_MATCHERS
        ]
    return list(dict.fromkeys(cases))
