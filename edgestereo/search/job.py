"""Running a whole architecture search, as `edgestereo search` does."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from edgestereo.search.latency import plan_timing
from edgestereo.search.report import SearchReport
from edgestereo.search.settings import SearchSettings, StudyOptions
from edgestereo.search.short_runs import Budget, ShortRuns
from edgestereo.search.space import FAMILIES
from edgestereo.search.storage import open_study
from edgestereo.search.study import Search, proxy_batch
from edgestereo.search.verification import verify
from edgestereo.training.loop import Progress


def run_search(
    options: StudyOptions,
    *,
    family: str,
    trials: int,
    objective: Literal["params", "latency"],
    max_params: int,
    inputs: str,
    verify_top: int,
    verify_spread: int,
    budget: Budget,
    progress: Callable[[Progress], None],
) -> SearchReport:
    """Search until `trials` candidates are scored, verify some for `budget`, and write the results.

    `inputs` is `scenes`, `noise` or a pair folder. An InputError says that the folder holds a
    study with other settings, or that no candidate fits the limits.
    """
    space, pairs = FAMILIES[family], None if inputs in ("scenes", "noise") else Path(inputs)
    timed = objective == "latency" or options.max_latency_ms
    views = proxy_batch(inputs, space.proxy_size, options.seed, pairs)
    settings = SearchSettings(
        family=family,
        seed=options.seed,
        objective=objective,
        inputs="pairs" if pairs else inputs,
        inputs_sha256=hashlib.sha256(views.numpy().tobytes()).hexdigest() if pairs else None,
        max_params=max_params,
        max_latency_ms=options.max_latency_ms,
        timing=plan_timing(space.build(space.start), options) if timed else None,
        evidence_confidence=True,
    )
    name, keep_stored = f"search-{family}", ["evidence_confidence"]
    with open_study(options, name, settings, ["maximize"], keep_stored) as (study, stored):
        search = Search(study, stored, views)
        search.run(trials, progress)
        (report := SearchReport(search)).write(options.output)
        if verify_top or verify_spread:
            verify(search, verify_top, verify_spread, ShortRuns(options, budget, progress))
            (report := SearchReport(search)).write(options.output)
    return report
