"""Running cases, each in a fresh process, so that none inherits another's memory or threads."""

import datetime
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgestereo.bench.cases import EAGER, SGBM, Case
from edgestereo.bench.records import Figures, Latency, Method, Results, Row
from edgestereo.bench.sensors import summarise
from edgestereo.bench.worker import WARM_UP_S, Reply, Task, Timings
from edgestereo.data.benchmarks import find_benchmarks
from edgestereo.export.samples import scene_samples
from edgestereo.formats.arrays import Size
from edgestereo.runtime.machine import describe_machine, installed_version
from edgestereo.weights import BUNDLED_MODELS

log = logging.getLogger(__name__)

_DISTINCT_FRAMES = 4
_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt", "pycuda", "torch")


def run_sweep(
    cases: Sequence[Case],
    *,
    duration_s: float,
    rounds: int = 1,
    data: Path | None = None,
    profiled: bool = False,
    label: str | None = None,
) -> Results:
    """Rounds take turns over the cases, so that a busy spell does not fall on one case alone."""
    if data:
        find_benchmarks(data)
    replies: dict[Case, list[Reply]] = {case: [] for case in cases}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(rounds):
            for number, (case, earlier) in enumerate(replies.items(), 1):
                if any(reply.problem for reply in earlier):
                    continue
                log.info(
                    "Round %d of %d, case %d of %d: %s", turn + 1, rounds, number, len(cases), case
                )
                if turn == 0 and _fills_a_cache(case):
                    prepared = _ask_worker(case, Path(folder), duration_s=None)
                    if prepared.problem:
                        earlier.append(prepared)
                        continue
                extras = {"data": data, "profiled": profiled} if turn == 0 else {}
                earlier.append(_ask_worker(case, Path(folder), duration_s=duration_s, **extras))
    return Results(
        date=datetime.date.today(),
        label=label,
        machine=describe_machine(),
        versions={name: version for name in _PACKAGES if (version := installed_version(name))},
        method=Method(
            duration_s=duration_s,
            warm_up_s=WARM_UP_S,
            rounds=rounds,
            distinct_frames=_DISTINCT_FRAMES,
        ),
        rows=tuple(_pooled(case, each) for case, each in replies.items()),
    )


def _fills_a_cache(case: Case) -> bool:
    """Conversions and engine builds happen once, and belong in neither start-up nor memory."""
    if case.model == SGBM or case.backend in (EAGER, "torch", "torch-cuda"):
        return False
    as_shipped = case.model in BUNDLED_MODELS and case.iterations is None
    on_cpu = case.backend in ("onnxruntime", "openvino")
    return not (as_shipped and on_cpu and case.precision in (None, "fp32", "bf16"))


def _frames_path(size: Size, folder: Path) -> Path:
    path = folder / f"{size}.npy"
    if not path.exists():
        pairs = scene_samples(size, _DISTINCT_FRAMES)
        np.save(path, [np.concatenate([each["left"], each["right"]]) for each in pairs])
    return path


def _ask_worker(case: Case, folder: Path, **settings: Any) -> Reply:
    frames_path, reply_path = _frames_path(case.size, folder), folder / "reply.json"
    reply_path.unlink(missing_ok=True)
    task = Task(
        case=case,
        frames_path=frames_path,
        reply_path=reply_path,
        started_at=time.time(),
        **settings,
    )
    ended = subprocess.run(
        [sys.executable, "-m", "edgestereo.bench.worker"],
        input=task.model_dump_json().encode(),
        capture_output=True,
    )
    if reply_path.exists():
        return Reply.model_validate_json(reply_path.read_bytes())
    last_words = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    cause = last_words or "The system may have run out of memory."
    return Reply(problem=f"Its process ended with status {ended.returncode}. {cause}")


def drift_percent(seconds: Sequence[float]) -> float:
    quarter = max(1, len(seconds) // 4)
    first_s, last_s = statistics.median(seconds[:quarter]), statistics.median(seconds[-quarter:])
    return round(100 * (last_s / first_s - 1), 1)


def _pooled(case: Case, replies: list[Reply]) -> Row:
    rounds: list[Timings] = []
    for reply in replies:
        if reply.timings is None:
            return Row(case=_without_folders(case), problem=reply.problem)
        rounds.append(reply.timings)
    first, host_s = rounds[0], [each for timings in rounds for each in timings.host_s]
    figures = Figures(
        identity=first.identity,
        host=Latency.of(host_s),
        network=Latency.of([each for timings in rounds for each in timings.network_s]),
        drift_percent=drift_percent(host_s),
        start_up_s=statistics.median(each.start_up_s for each in rounds),
        peak_memory_mb=max(each.peak_memory_mb or 0 for each in rounds) or None,
        sensors=summarise([each.sensors for each in rounds]),
        accuracy=first.accuracy,
        profile=first.profile,
    )
    return Row(case=_without_folders(case), figures=figures)


def _without_folders(case: Case) -> Case:
    """Results get shared, and a model's folder means nothing on another machine."""
    return case.model_copy(update={"model": Path(case.model).name})
