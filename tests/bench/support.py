from edgestereo.bench.cases import Case
from edgestereo.bench.records import (
    Accuracy,
    Identity,
    Latency,
    Metrics,
    Row,
    Sensors,
    Turn,
)
from edgestereo.formats.arrays import Size

SIZE = Size(128, 64)


def row(model="zero", ms=10.0, bad_percent=5.0, size=SIZE, watts=None, **identity):
    identity = {"name": model, "backend": "onnxruntime", "sha256": "a"} | identity
    latency = Latency.of([ms / 1000])
    figures = Metrics(
        identity=Identity(**identity),
        host=latency,
        network=latency,
        drift_percent=0,
        start_up_s=1,
        peak_memory_mb=100,
        sensors=Sensors(watts=watts),
        accuracy={"KITTI 2015": Accuracy(pairs=10, epe_px=1, bad_percent=bad_percent)},
    )
    return Row(case=Case(model=model, backend=identity["backend"], size=size), figures=figures)


def in_turns(model, host_ms, first=0, network_share=0.9, foreign_cpu_percent=0, **identity):
    """A row with these medians in the turns from `first` on."""
    plain, host = row(model, **identity), Latency.of([ms / 1000 for ms in host_ms])
    each_turn = tuple(
        Turn(
            number=number,
            host_ms=ms,
            network_ms=ms * network_share,
            foreign_cpu_percent=foreign_cpu_percent,
        )
        for number, ms in enumerate(host_ms, first)
    )
    figures = plain.figures.model_copy(update={"host": host, "turns": each_turn})
    return Row(case=plain.case, figures=figures)


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
