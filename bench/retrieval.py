"""Benchmark search in a large index, and the folded 3D network. Run it with `python -m`."""

import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, median

import click
import numpy as np

from edgestereo.bench.system_load import peak_memory_mb
from edgestereo.bench.worker import time_calls
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.export.conversion import load_graph
from edgestereo.export.samples import scene_samples
from edgestereo.formats.arrays import Array
from edgestereo.formats.cache import scratch_cache
from edgestereo.models.loading import load_model, pretrained_model
from edgestereo.models.torch_models import RetrievalModel
from edgestereo.network.descriptor_spec import PRETRAINED
from edgestereo.retrieval.descriptors import PairDescriptorExtractor, distances
from edgestereo.retrieval.entries import Entry, encode_thumbnail
from edgestereo.retrieval.store import Store
from edgestereo.runtime.session import Session

_PAIRS, _BATCH, _QUERIES, _TOP, _PARTS = 100_000, 1000, 100, 10, 2
_NOISE = 0.3  # relative to the spread of the real descriptors
_MAX_MS, _MAX_MB, _MIN_RECALL = 50, 2000, 0.95


def _noisy(real: Array, count: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((count, real.shape[1]), np.float32) * real.std(0) * _NOISE
    return np.asarray(real[rng.integers(len(real), size=count)] + noise)


def _search(folder: Path, queries: Array) -> tuple[list[float], list[set[int]], float | None]:
    """Return each query's time and matches, and the peak memory. Run it in a new process."""
    store, found = Store(folder, _PARTS, queries.shape[1] // _PARTS), list[set[int]]()

    def search(query: Array) -> None:
        found.append({int(entry.left) for _, entry in store.nearest(query, _TOP)})

    seconds = time_calls([partial(search, query) for query in queries], 0, len(queries))
    return seconds, found, peak_memory_mb()


def search_metrics(data: Path) -> dict[str, float]:
    # No model has a longer descriptor.
    extract = PairDescriptorExtractor(load_model("resnet50-lr"), "onnxruntime", None, None)
    samples = [scene.read() for each in find_benchmarks(data) for scene in each.scenes]
    real = np.array([extract(each.left, each.right) for each in samples])
    thumbnail = encode_thumbnail(samples[0].left)
    queries, exact = _noisy(real, _QUERIES, _PAIRS), []
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder), _PARTS, real.shape[1] // _PARTS, create=True)
        for start in range(0, _PAIRS, _BATCH):
            rows = enumerate(vectors := _noisy(real, _BATCH, start), start)
            store.put({Entry(str(n), "", "", n, "{}", thumbnail): vector for n, vector in rows})
            exact.append(distances(queries, vectors, _PARTS))
        store.compact()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, found, memory_mb = fresh.submit(_search, Path(folder), queries).result()
    nearest = np.hstack(exact).argsort(1)[:, :_TOP].tolist()
    recall = fmean(len(a & set(b)) / _TOP for a, b in zip(found, nearest, strict=True))
    p50_ms, p95_ms = (1000 * np.quantile(seconds, [0.5, 0.95])).tolist()
    return {"p50_ms": p50_ms, "p95_ms": p95_ms, "memory_mb": memory_mb or 0, "recall": recall}


def folding_metrics(name: str = "resnet50-3d") -> dict[str, float]:
    """Compare the folded graph's size and time with the 3D one's, on ONNX Runtime."""
    folded = pretrained_model(name, PRETRAINED[name])
    unfolded = RetrievalModel(Path(name), folded.source, "unfolded", folded=False)
    size, metrics = folded.descriptor_spec.size, {}
    inputs = next(scene_samples(size, 1))
    for label, model in {"3d": unfolded, "folded": folded}.items():
        run = partial(Session(model, "onnxruntime").run, inputs)
        metrics[f"{label}_mb"] = load_graph(model).ByteSize() / 1e6
        metrics[f"{label}_ms"] = 1000 * median(time_calls([run], 3, 7))
    return metrics


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    """DATA holds the benchmark sets whose pairs give the real descriptors."""
    with scratch_cache():
        metrics = folding_metrics() | search_metrics(data)
    click.echo(json.dumps({name: round(value, 3) for name, value in metrics.items()}))
    too_costly = metrics["p50_ms"] > _MAX_MS or metrics["memory_mb"] > _MAX_MB
    if too_costly or metrics["recall"] < _MIN_RECALL:
        raise click.ClickException("A figure is past its limit. Run again on an idle machine.")


if __name__ == "__main__":
    main()
