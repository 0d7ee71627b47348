"""Depth for pairs on disk."""

import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgestereo.errors import OutputError
from edgestereo.formats.arrays import Size, size_of
from edgestereo.formats.files import write_whole
from edgestereo.formats.pairs import PairFiles
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.outputs import OutputPlan
from edgestereo.runtime.result import DEFAULT_MIN_CONFIDENCE

log = logging.getLogger(__name__)

_DOUBTFUL_BELOW_SHARE = 0.3


class PairReport(NamedTuple):
    name: str
    size: Size
    seconds: float
    nearest_measurable_m: float | None
    confident_share: float | None
    warning: str | None
    files: list[Path]


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    real_inputs = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        if os.path.realpath(path) in real_inputs:
            raise OutputError(f"{path} is one of the inputs. Choose another output name.")


def process_pair(
    estimator: DepthEstimator, pair: PairFiles, plan: OutputPlan, *, rectified: bool
) -> PairReport:
    views = pair.read()
    started = time.perf_counter()
    result = estimator.estimate(*views, rectified=rectified)
    seconds = time.perf_counter() - started
    contents = plan.contents(pair.name, result)
    write_whole(contents)
    share, warning = None, estimator.check_alignment(*views, rectified=rectified)
    if warning:
        log.warning("%s: %s", pair.left, warning)
    if result.confidence is not None:
        share = float(np.mean(result.confidence >= DEFAULT_MIN_CONFIDENCE))
        if share < _DOUBTFUL_BELOW_SHARE and not warning:
            log.warning(
                "Only %.0f%% of %s matched with confidence. Check that the views are rectified "
                "and not swapped, and that the scene is not too near.",
                *(100 * share, pair.left),
            )
    size = size_of(result.left)
    return PairReport(
        pair.name, size, seconds, result.nearest_measurable_m, share, warning, list(contents)
    )
