"""The things that get timed: the estimator, SGBM, and RAFT-Stereo in eager PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from edgestereo.bench.cases import EAGER, RAFT_BASELINES, SGBM, SGBM_RANGE_PX, Case
from edgestereo.bench.profiling import profile_backend
from edgestereo.bench.records import Identity, Profile
from edgestereo.errors import BackendError
from edgestereo.evaluation.scoring import Method, estimator_method, sgbm_method
from edgestereo.evaluation.sgbm import make_matcher, padded_grey
from edgestereo.export.graphs import Arrays
from edgestereo.export.models import Model
from edgestereo.export.opening import open_model
from edgestereo.export.samples import as_inputs
from edgestereo.export.torch_models import UntrainedModel
from edgestereo.formats.arrays import Image
from edgestereo.network.presets import PRESETS
from edgestereo.runtime.backends.base import Job
from edgestereo.runtime.backends.choice import choose_backend
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.framing import plan_framing

Call = Callable[[], object]


class Subject(ABC):
    identity: Identity

    @abstractmethod
    def host_call(self, left: Image, right: Image) -> Call:
        """A call that goes from these host images to disparity on the host."""

    @contextmanager
    def network_call(self, left: Image, right: Image) -> Iterator[Call]:
        """A call that runs the network alone, and waits for it."""
        yield self.host_call(left, right)

    @contextmanager
    def scoring_method(self) -> Iterator[Method | None]:
        yield None

    def profile(self, left: Image, right: Image) -> Profile | None:
        return None


def open_subject(case: Case) -> Subject:
    if case.model == SGBM:
        return _Sgbm()
    if case.model in RAFT_BASELINES:
        model: Model = UntrainedModel(case.model, PRESETS[case.model], case.iterations)
    else:
        model = open_model(case.model, case.iterations)
    return _Eager(model, case) if case.backend == EAGER else _Estimator(model, case)


def _identity(model: Model, backend: str, precision: str, *, on_gpu: bool) -> Identity:
    card = model.card
    return Identity(
        name=card.name,
        backend=backend,
        precision=precision,
        iterations=card.iterations,
        sha256=card.source_sha256 if model.trained else None,
        on_gpu=on_gpu,
    )


class _Sgbm(Subject):
    """Matching alone: the change to grey, the padding and the filling of holes are not timed."""

    identity = Identity(name="SGBM", backend="opencv")

    def __init__(self) -> None:
        self._matcher = make_matcher(SGBM_RANGE_PX)

    def host_call(self, left: Image, right: Image) -> Call:
        views = padded_grey(left, SGBM_RANGE_PX), padded_grey(right, SGBM_RANGE_PX)
        return lambda: self._matcher.compute(*views)

    @contextmanager
    def scoring_method(self) -> Iterator[Method]:
        yield sgbm_method


class _Estimator(Subject):
    def __init__(self, model: Model, case: Case) -> None:
        self._model, self._size = model, case.size
        self._kind, self._precision = choose_backend(model, case.backend, case.precision)
        self._estimator = self._open(sized=True)
        self.identity = _identity(model, self._kind.name, self._precision, on_gpu=self._kind.on_gpu)

    def _open(self, *, sized: bool) -> DepthEstimator:
        size = self._size if sized else None
        return DepthEstimator(
            self._model, backend=self._kind.name, precision=self._precision, size=size
        )

    def host_call(self, left: Image, right: Image) -> Call:
        return lambda: self._estimator.estimate(left, right)

    def _job(self, left: Image, right: Image, *, profiled: bool) -> tuple[Job, Arrays]:
        self._estimator.close()
        framing = plan_framing(self._size, size=self._size, sizes=self._model.sizes, max_scale=1)
        inputs = {"left": framing.to_network(left), "right": framing.to_network(right)}
        return Job(self._model, framing.canvas, self._precision, profiled=profiled), inputs

    @contextmanager
    def network_call(self, left: Image, right: Image) -> Iterator[Call]:
        job, inputs = self._job(left, right, profiled=False)
        with closing(self._kind(job)) as backend:
            backend.run(inputs)
            yield lambda: backend.run_network(inputs)

    @contextmanager
    def scoring_method(self) -> Iterator[Method | None]:
        """Scenes run at their own sizes, as in `edgestereo eval`."""
        with self._open(sized=False) as estimator:
            yield estimator_method(estimator) if self.identity.sha256 else None

    def profile(self, left: Image, right: Image) -> Profile | None:
        try:
            return profile_backend(self._kind, *self._job(left, right, profiled=True))
        except BackendError:
            return None


class _Eager(Subject):
    """As the network's own repository runs it: FP32, no CUDA graph, on the GPU if there is one."""

    def __init__(self, model: Model, case: Case) -> None:
        model.check_memory(case.size)
        module = model.module()
        import torch

        self._torch, self._device = torch, "cuda" if torch.cuda.is_available() else "cpu"
        self._module = module.to(self._device)
        self.identity = _identity(model, EAGER, "fp32", on_gpu=self._device == "cuda")

    def host_call(self, left: Image, right: Image) -> Call:
        def call() -> object:
            views = as_inputs(left, right).values()
            with self._torch.inference_mode():
                maps = self._module(*(self._torch.from_numpy(v).to(self._device) for v in views))
                return maps[0].cpu()

        return call
