"""The things that get timed: the estimator, OpenCV's matchers, and RAFT-Stereo in eager PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cv2

from edgestereo.bench.cases import EAGER, MATCHER_RANGE_PX, RAFT_BASELINES, SGBM, STEREO_BM, Case
from edgestereo.bench.records import Identity, Profile
from edgestereo.errors import BackendError
from edgestereo.evaluation import sgbm, stereo_bm
from edgestereo.evaluation.scoring import Method, estimator_method, sgbm_method, stereo_bm_method
from edgestereo.export.graphs import Arrays
from edgestereo.export.models import Model
from edgestereo.export.opening import open_model
from edgestereo.export.samples import as_inputs
from edgestereo.export.torch_models import UntrainedModel
from edgestereo.formats.arrays import Array, Image, Size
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

    def network_call(self, left: Image, right: Image) -> Call | None:
        """A call that runs the network alone and waits for it, once a host call has been made.

        None where the host call does nothing else.
        """
        return None

    @contextmanager
    def scoring_method(self) -> Iterator[Method | None]:
        yield None

    def profile(self, left: Image, right: Image) -> Profile | None:
        return None


def open_subject(case: Case) -> Subject:
    if case.model == SGBM:
        semi_global = sgbm.make_matcher(MATCHER_RANGE_PX)
        return _OpenCvMatcher("SGBM", semi_global, sgbm.padded_grey, sgbm_method)
    if case.model == STEREO_BM:
        blocks = stereo_bm.make_matcher(MATCHER_RANGE_PX)
        return _OpenCvMatcher("StereoBM", blocks, stereo_bm.padded_grey, stereo_bm_method)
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


class _OpenCvMatcher(Subject):
    """Matching alone: the change to grey, the padding and the filling of holes are not timed."""

    def __init__(
        self,
        name: str,
        matcher: cv2.StereoMatcher,
        padded_grey: Callable[[Image, int], Array],
        method: Method,
    ) -> None:
        self.identity = Identity(name=name, backend="opencv")
        self._matcher, self._padded_grey, self._method = matcher, padded_grey, method

    def host_call(self, left: Image, right: Image) -> Call:
        views = [self._padded_grey(view, MATCHER_RANGE_PX) for view in (left, right)]
        return lambda: self._matcher.compute(*views)

    @contextmanager
    def scoring_method(self) -> Iterator[Method]:
        yield self._method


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

    def _network_inputs(self, left: Image, right: Image) -> tuple[Size, Arrays]:
        framing = plan_framing(self._size, size=self._size, sizes=self._model.sizes, max_scale=1)
        inputs = {"left": framing.to_network(left), "right": framing.to_network(right)}
        return framing.canvas, inputs

    def network_call(self, left: Image, right: Image) -> Call:
        size, inputs = self._network_inputs(left, right)
        # The estimator's own back end, since a second one would count in the peak memory.
        return lambda: self._estimator._backend_for(size).run_network(inputs)

    @contextmanager
    def scoring_method(self) -> Iterator[Method | None]:
        """Scenes run at their own sizes, as in `edgestereo eval`."""
        self._estimator.close()
        with self._open(sized=False) as estimator:
            yield estimator_method(estimator) if self.identity.sha256 else None

    def profile(self, left: Image, right: Image) -> Profile | None:
        # It imports onnx, which must not count in the start-up of a back end that needs none.
        from edgestereo.bench.profiling import profile_backend

        self._estimator.close()
        size, inputs = self._network_inputs(left, right)
        job = Job(self._model, size, self._precision, profiled=True)
        try:
            return profile_backend(self._kind, job, inputs)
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
