"""The one validity check, which every result passes before a caller or a sink gets it."""

from dataclasses import replace

import numpy as np

from edgestereo.runtime.alignment import AlignmentTracker, check_alignment
from edgestereo.runtime.camera_faults import CameraFaults
from edgestereo.runtime.postprocess import infer_depth
from edgestereo.runtime.preprocess import Preprocessed, Preprocessor
from edgestereo.runtime.result import DEFAULT_MIN_CONFIDENCE, DepthResult
from edgestereo.runtime.session import Session
from edgestereo.runtime.sources.base import StereoFrame

_MIN_MATCHED_SHARE, _COLLAPSE_RATIO = 0.02, 0.6
_SAMPLE = np.s_[::8, ::8]
_NOTHING_TO_MATCH = (
    "The cameras see nothing to match. Check their lenses, focus and light, and that both face "
    "the same scene."
)


class PairProcessor:
    """Takes unrelated pairs to checked results. No pair inherits anything from another.

    The two steps may run in different threads, one frame apart.
    """

    def __init__(self, preprocess: Preprocessor, session: Session) -> None:
        self._preprocess, self._session = preprocess, session

    def prepare(self, frame: StereoFrame) -> Preprocessed:
        pair = self._preprocess(frame)
        if alignment := check_alignment(pair.views, correct=self._preprocess.level_rows):
            pair = pair.without_drift(alignment.drift)
            return replace(pair, problems=(alignment.problem,)) if alignment.problem else pair
        return pair

    def infer(self, pair: Preprocessed) -> DepthResult:
        return _withheld(infer_depth(self._session, pair), pair.problems)


class SequenceProcessor(PairProcessor):
    """For the frames of one rig, in order. It checks less often, and for more kinds of fault."""

    def __init__(self, preprocess: Preprocessor, session: Session) -> None:
        super().__init__(preprocess, session)
        self._faults = CameraFaults()
        self._tracker = AlignmentTracker(correct=preprocess.level_rows)
        self._confident_share = 0.0

    def prepare(self, frame: StereoFrame) -> Preprocessed:
        pair = self._preprocess(frame, self._tracker.alignment.drift)
        problems = self._faults.find(pair.views, frame.timestamp_ns, frame.skew_ms)
        return replace(pair, problems=tuple(problems))

    def infer(self, pair: Preprocessed) -> DepthResult:
        if not pair.problems:
            self._tracker.check_if_due((pair := self._up_to_date(pair)).views)
        result = infer_depth(self._session, pair := self._up_to_date(pair))
        collapsed = _confident_share(result) < _COLLAPSE_RATIO * self._confident_share
        if collapsed and not pair.problems:
            self._tracker.check(pair.views, confirmed=True)
            if (corrected := self._up_to_date(pair)) is not pair:
                result = infer_depth(self._session, corrected)
        self._confident_share = _confident_share(result)
        problem = self._tracker.alignment.problem
        if (
            not problem
            and self._confident_share + result.too_near[_SAMPLE].mean() < _MIN_MATCHED_SHARE
        ):
            problem = _NOTHING_TO_MATCH
        return _withheld(result, pair.problems or ((problem,) if problem else ()))

    def _up_to_date(self, pair: Preprocessed) -> Preprocessed:
        """Preprocess the frame again if the drift correction has changed since."""
        if pair.drift == (drift := self._tracker.alignment.drift):
            return pair
        return replace(self._preprocess(pair.frame, drift), problems=pair.problems)


def _confident_share(result: DepthResult) -> float:
    return float(np.mean(result.confidence[_SAMPLE] >= DEFAULT_MIN_CONFIDENCE))


def _withheld(result: DepthResult, problems: tuple[str, ...]) -> DepthResult:
    """Leave a result with problems no distance. Its `too_near` stays: it may be an obstacle."""
    if not problems:
        return result
    return replace(result, confidence=np.zeros_like(result.confidence), problems=problems)
