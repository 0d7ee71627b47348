"""The things that get timed: the estimator, OpenCV's matchers, and RAFT-Stereo in eager PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import cv2

from edgestereo.bench.cases import EAGER, MATCHER_RANGE_PX, RAFT_BASELINES, SGBM, STEREO_BM, Case
from edgestereo.bench.records import Identity, Profile
from edgestereo.errors import BackendError
from edgestereo.evaluation import sgbm, stereo_bm
from edgestereo.evaluation.scoring import Method, estimator_method, sgbm_method, stereo_bm_method
from edgestereo.export.graphs import Arrays
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Array, Image
from edgestereo.models.base import Model
from edgestereo.models.loading import load_model
from edgestereo.models.torch_models import UntrainedModel
from edgestereo.network.presets import PRESETS
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.letterbox import plan_letterbox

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
        model = load_model(case.model, case.iterations)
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
        self._open = partial(DepthEstimator, model, backend=case.backend, precision=case.precision)
        self._estimator = self._open(size=case.size)
        self._session = session = self._estimator.session
        backend = session.backend
        self.identity = _identity(model, backend.name, session.precision, on_gpu=backend.on_gpu)

    def host_call(self, left: Image, right: Image) -> Call:
        return lambda: self._estimator.estimate(left, right)

    def _network_inputs(self, left: Image, right: Image) -> Arrays:
        letterbox = plan_letterbox(
            self._size, size=self._size, sizes=self._model.sizes, max_scale=1
        )
        return {"left": letterbox.to_network(left), "right": letterbox.to_network(right)}

    def network_call(self, left: Image, right: Image) -> Call:
        inputs = self._network_inputs(left, right)
        # The estimator's own back end, since a second one would count in the peak memory.
        return lambda: self._session.run_network(inputs)

    @contextmanager
    def scoring_method(self) -> Iterator[Method | None]:
        """Scenes run at their own sizes, as in `edgestereo eval`."""
        self._estimator.close()
        with self._open() as estimator:
            yield estimator_method(estimator) if self.identity.sha256 else None

    def profile(self, left: Image, right: Image) -> Profile | None:
        # It imports onnx, which must not count in the start-up of a back end that needs none.
        from edgestereo.bench.profiling import profile_session

        self._estimator.close()
        inputs = self._network_inputs(left, right)
        try:
            return profile_session(self._session, inputs)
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
