import pytest
import torch

from edgestereo.export.graphs import plain_runner
from edgestereo.export.parity import measure_parity
from edgestereo.export.samples import parity_samples
from edgestereo.export.tracing import module_runner, trace_graph
from edgestereo.formats.arrays import Size
from edgestereo.models.signature import signature_of
from edgestereo.network.model import StereoNetwork
from edgestereo.network.spec import ArchitectureSpec
from tests.support import TINY_ARCHITECTURE


def changed(**parts):
    return ArchitectureSpec.model_validate(TINY_ARCHITECTURE | parts)


@pytest.mark.parametrize(
    ("kind", "norm", "volume"),
    [("ghost", "batch", "band"), ("depthwise", "group", "all-pairs"), ("residual", "none", "band")],
)
def test_other_mixtures_of_parts_train_and_export(kind, norm, volume):
    layers = [{"kind": kind, "width": 10, "kernel": 5, "stride": s} for s in (2, 1, 2)]
    trunk = {"stem": {"kind": "plain", "width": 8, "stride": 2}, "layers": layers, "norm": norm}
    stride = 4 if volume == "band" else 8
    network = StereoNetwork(
        changed(
            features={"trunk": trunk, "stride": stride, "kernel": 1, "width": 8},
            context={"trunk": trunk},
            volume={"kind": volume},
        )
    )
    outputs = network.training_outputs(torch.rand(4, 3, 64, 64) * 255)
    sum(
        each.sum() for each in [*outputs.estimates_px, outputs.confidence_logits.correct]
    ).backward()
    assert network.features.trunk.stem.layer[0].weight.grad.abs().sum() > 0
    module = network.with_iterations(2).eval()
    graph = trace_graph(module, signature_of(module.spec))
    samples = parity_samples(Size(130, 67), 1)
    assert measure_parity(plain_runner(graph), module_runner(module), samples).p99_px < 0.01
