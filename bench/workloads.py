"""The code that a benchmark times: the estimator, OpenCV's matchers, or eager PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from edgestereo.bench.cases import EAGER, RAFT_BASELINES, Case
from edgestereo.bench.records import Identity, Profile
from edgestereo.errors import BackendError
from edgestereo.evaluation.opencv_matchers import OPENCV_MATCHERS, OpenCvMatcher
from edgestereo.evaluation.scoring import StereoMethod, estimator_method, opencv_method
from edgestereo.export.graphs import Arrays
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Image
from edgestereo.models.base import Model
from edgestereo.models.loading import load_model
from edgestereo.models.torch_models import UntrainedModel
from edgestereo.network.presets import PRESETS
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.letterbox import plan_letterbox

Call = Callable[[], object]
_OPENCV_RANGE_PX = 128


class Workload(ABC):
    identity: Identity

    @abstractmethod
    def host_call(self, left: Image, right: Image) -> Call:
        """Return a call that goes from these host images to disparity on the host."""

    def network_call(self, left: Image, right: Image) -> Call | None:
        """Return a call that reruns only the network, or None if the host call does no more."""
        return None

    @contextmanager
    def scoring_method(self) -> Iterator[StereoMethod | None]:
        """Yield the method whose accuracy to measure, or None for untrained weights."""
        yield None

    def profile(self, left: Image, right: Image) -> Profile | None:
        return None


def load_workload(case: Case) -> Workload:
    if case.model in OPENCV_MATCHERS:
        return _OpenCvWorkload(OPENCV_MATCHERS[case.model])
    if case.model in RAFT_BASELINES:
        model: Model = UntrainedModel(case.model, PRESETS[case.model], case.iterations)
    else:
        model = load_model(case.model, case.iterations)
    return _EagerWorkload(model, case) if case.backend == EAGER else _EstimatorWorkload(model, case)


def _identity(model: Model, backend: str, precision: str, *, on_gpu: bool) -> Identity:
    return Identity(
        name=model.name,
        backend=backend,
        precision=precision,
        iterations=model.card.iterations,
        sha256=model.card.source_sha256 if model.trained else None,
        on_gpu=on_gpu,
    )


class _OpenCvWorkload(Workload):
    """Only matching is timed: not the conversion to grey, the padding or the hole filling."""

    def __init__(self, matcher: OpenCvMatcher) -> None:
        self.identity = Identity(name=matcher.name, backend="opencv")
        self._matcher, self._compute = matcher, matcher.create(_OPENCV_RANGE_PX).compute

    def host_call(self, left: Image, right: Image) -> Call:
        views = [self._matcher.pad(view, _OPENCV_RANGE_PX) for view in (left, right)]
        return lambda: self._compute(*views)

    @contextmanager
    def scoring_method(self) -> Iterator[StereoMethod]:
        yield opencv_method(self._matcher)


class _EstimatorWorkload(Workload):
    def __init__(self, model: Model, case: Case) -> None:
        self._open = partial(DepthEstimator, model, backend=case.backend, precision=case.precision)
        self._estimator = self._open(size=case.size)
        # The estimator's own session, since a second one would count in the peak memory.
        self._session = session = self._estimator.session
        self._letterbox = plan_letterbox(case.size, size=case.size, sizes=model.sizes, max_scale=1)
        backend = session.backend
        self.identity = _identity(model, backend.name, session.precision, on_gpu=backend.on_gpu)

    def host_call(self, left: Image, right: Image) -> Call:
        return partial(self._estimator.estimate, left, right)

    def _network_inputs(self, left: Image, right: Image) -> Arrays:
        to_network = self._letterbox.to_network
        return {"left": to_network(left), "right": to_network(right)}

    def network_call(self, left: Image, right: Image) -> Call:
        return partial(self._session.run_network, self._network_inputs(left, right))

    @contextmanager
    def scoring_method(self) -> Iterator[StereoMethod | None]:
        self._estimator.close()
        # With no fixed size, scenes run at their own sizes, as in `edgestereo eval`.
        with self._open() as estimator:
            yield estimator_method(estimator) if self.identity.sha256 else None

    def profile(self, left: Image, right: Image) -> Profile | None:
        # It imports onnx, which must not count in the start-up of a back end that needs none.
        from edgestereo.bench.profiling import profile_session

        self._estimator.close()
        try:
            return profile_session(self._session, self._network_inputs(left, right))
        except BackendError:
            return None


class _EagerWorkload(Workload):
    """Runs as RAFT-Stereo's own code does: FP32, no CUDA graph, on the GPU if there is one."""

    def __init__(self, model: Model, case: Case) -> None:
        model.check_memory(case.size)
        module = model.module()
        import torch

        self._torch, self._device = torch, "cuda" if torch.cuda.is_available() else "cpu"
        self._module = module.to(self._device)
        self.identity = _identity(model, EAGER, "fp32", on_gpu=self._device == "cuda")

    def host_call(self, left: Image, right: Image) -> Call:
        return partial(self._run, as_inputs(left, right))

    def _run(self, inputs: Arrays) -> object:
        with self._torch.inference_mode():
            views = (self._torch.from_numpy(each).to(self._device) for each in inputs.values())
            return self._module(*views)[0].cpu()
