"""Depth for pairs on disk."""

import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from edgestereo.errors import OutputError
from edgestereo.formats.arrays import Size, size_of
from edgestereo.formats.files import write_atomically
from edgestereo.formats.pairs import PairFiles
from edgestereo.runtime.estimator import DepthEstimator
from edgestereo.runtime.outputs import OutputPlan
from edgestereo.runtime.result import confident_share, find_doubt

log = logging.getLogger(__name__)


class PairReport(NamedTuple):
    name: str
    size: Size
    seconds: float
    nearest_measurable_m: float | None
    range_is_whole_width: bool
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
    write_atomically(contents)
    share = confident_share(result)
    if warning := estimator.check_alignment(*views, rectified=rectified) or find_doubt(result):
        log.warning("%s: %s", pair.left, warning)
    size = size_of(result.left)
    whole = (result.max_disparity_px or size.width) >= size.width
    return PairReport(
        pair.name, size, seconds, result.nearest_measurable_m, whole, share, warning, list(contents)
    )
