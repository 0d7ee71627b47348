"""The one validity check, which every result passes before a caller or a sink gets it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from edgestereo.formats.arrays import Image, Size
from edgestereo.formats.pixels import to_8_bit_pair, to_grey
from edgestereo.geometry.vertical_alignment import NO_DRIFT, Drift
from edgestereo.runtime.alignment import (
    Alignment,
    AlignmentTracker,
    RawViews,
    Views,
    check_alignment,
)
from edgestereo.runtime.camera_faults import CameraFaults, sample_views
from edgestereo.runtime.postprocess import Inferred, infer_depth
from edgestereo.runtime.preprocess import Preprocessed, Preprocessor
from edgestereo.runtime.result import DepthResult
from edgestereo.runtime.session import Session
from edgestereo.runtime.sources.base import StereoFrame

_MIN_MATCHED_SHARE, _COLLAPSE_RATIO, _HORIZON_JUMP = 0.02, 0.6, 0.3
_NOTHING_TO_MATCH = (
    "The cameras see nothing to match. Check their lenses, focus and light, and that both face "
    "the same scene."
)


class Pair(Protocol):
    """A preprocessed pair, on the host or on a GPU. There, reading a part of it costs a copy."""

    def views(self) -> Views: ...

    def samples(self) -> list[Image]: ...

    def without_drift(self, drift: Drift) -> "Pair": ...

    def infer(self, session: Session) -> Inferred: ...


class _HostPair(NamedTuple):
    pair: Preprocessed

    def views(self) -> Views:
        return self.pair.views

    def samples(self) -> list[Image]:
        return sample_views(self.pair.views)

    def without_drift(self, drift: Drift) -> "_HostPair":
        return _HostPair(self.pair.without_drift(drift))

    def infer(self, session: Session) -> Inferred:
        return Inferred.of(infer_depth(session, self.pair))


class Checked(NamedTuple):
    frame: StereoFrame
    pair: Pair
    drift: Drift  # what was corrected in the right view
    problems: tuple[str, ...]


class Processor(Protocol):
    """Takes frames to checked results, in two steps that may run in different threads."""

    def prepare(self, frame: StereoFrame) -> Any:
        """Return what `infer` takes, which has the `frame` as an attribute."""

    def infer(self, prepared: Any) -> DepthResult: ...


class PairProcessor:
    """Takes unrelated pairs to checked results. No pair inherits anything from another.

    `make_pair` preprocesses on a GPU. By default, `preprocess` does so on the host.
    """

    def __init__(
        self,
        preprocess: Preprocessor,
        session: Session,
        make_pair: Callable[[StereoFrame, Drift], Pair] | None = None,
    ) -> None:
        self._level_rows, self._session = preprocess.level_rows, session
        self._make_pair = make_pair or (lambda frame, drift: _HostPair(preprocess(frame, drift)))

    def prepare(self, frame: StereoFrame) -> Checked:
        pair = self._make_pair(frame, NO_DRIFT)
        found = check_alignment(pair.views(), correct=self._level_rows, raw=_raw_views(frame))
        problem, drift = found or Alignment()
        return Checked(frame, pair.without_drift(drift), drift, (problem,) if problem else ())

    def infer(self, prepared: Checked) -> DepthResult:
        return _withheld(prepared.pair.infer(self._session).result, prepared.problems)


class SequenceProcessor(PairProcessor):
    """For the frames of one rig, in order. It checks less often, and for more kinds of fault."""

    def __init__(
        self,
        preprocess: Preprocessor,
        session: Session,
        make_pair: Callable[[StereoFrame, Drift], Pair] | None = None,
    ) -> None:
        super().__init__(preprocess, session, make_pair)
        self._faults = CameraFaults()
        self._tracker = AlignmentTracker(correct=preprocess.level_rows)
        self._confident_share, self._horizon_share, self._was_faulty = 0.0, 1.0, False
        self._sampled_drift = NO_DRIFT

    def prepare(self, frame: StereoFrame) -> Checked:
        pair = self._make_pair(frame, drift := self._tracker.alignment.drift)
        if drift != self._sampled_drift:
            # A new correction moves one view, which must not pass for a frozen other one.
            self._faults, self._sampled_drift = CameraFaults(), drift
        problems = self._faults.find(pair.samples(), frame.timestamp_ns, frame.skew_ms)
        return Checked(frame, pair, drift, tuple(problems))

    def infer(self, prepared: Checked) -> DepthResult:
        raw = _raw_views(prepared.frame)
        if not prepared.problems:
            self._tracker.check_if_due((prepared := self._up_to_date(prepared)).pair.views, raw)
        inferred = (prepared := self._up_to_date(prepared)).pair.infer(self._session)
        collapsed = inferred.confident_share < _COLLAPSE_RATIO * self._confident_share
        # One camera twice keeps its confidence, since it matches perfectly at 0 px.
        collapsed |= inferred.horizon_share > self._horizon_share + _HORIZON_JUMP
        if (collapsed or self._was_faulty) and not prepared.problems:
            self._tracker.check(prepared.pair.views(), raw, confirmed=True)
            if (corrected := self._up_to_date(prepared)) is not prepared:
                inferred = corrected.pair.infer(self._session)
        result, self._confident_share, too_near_share, self._horizon_share = inferred
        self._was_faulty = bool(prepared.problems)
        problem = self._tracker.alignment.problem
        if not problem and self._confident_share + too_near_share < _MIN_MATCHED_SHARE:
            problem = _NOTHING_TO_MATCH
        return _withheld(result, prepared.problems or ((problem,) if problem else ()))

    def _up_to_date(self, prepared: Checked) -> Checked:
        """Preprocess the frame again if the drift correction has changed since."""
        if prepared.drift == (drift := self._tracker.alignment.drift):
            return prepared
        return prepared._replace(pair=self._make_pair(prepared.frame, drift), drift=drift)


def _raw_views(frame: StereoFrame) -> RawViews | None:
    """Return None for a frame that needs no rectifying."""

    def resized(size: Size) -> Views:
        views = to_8_bit_pair(frame.left, frame.right, frame.bit_depth)
        return [cv2.resize(to_grey(each), size, interpolation=cv2.INTER_AREA) for each in views]

    return resized if frame.rig and frame.rig.is_raw else None


def _withheld(result: DepthResult, problems: tuple[str, ...]) -> DepthResult:
    """Leave a result with problems no distance. Its `too_near` stays: it may be an obstacle."""
    if not problems:
        return result
    return replace(result, confidence=np.zeros_like(result.confidence), problems=problems)
