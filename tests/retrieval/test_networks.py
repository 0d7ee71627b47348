import sys

import pytest
import torch
from onnx import TensorProto

from edgestereo import DepthEstimator, ModelError
from edgestereo.export.conversion import ExportOptions, load_graph
from edgestereo.export.engine import build_engine
from edgestereo.export.graphs import element_types, plain_runner
from edgestereo.export.half import emulate_half
from edgestereo.export.int8 import quantisable_convolutions
from edgestereo.export.parity import RELATIVE_TOLERANCE, measure_parity
from edgestereo.export.rewriting import convert
from edgestereo.export.samples import scene_samples
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import pretrained_model
from edgestereo.models.pretrained import initial_extractor
from edgestereo.models.torch_models import RetrievalModel
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import PRETRAINED, DescriptorSpec
from edgestereo.network.resnet import _conv
from tests.support import fail, save_labelled_pairs


def views(count=2):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, count, 64, 96, 3), dtype=torch.uint8, generator=generator)


@pytest.mark.parametrize(
    ("method", "millions", "length"), [("lr", 24.1, 4096), ("3d", 46.8, 2048), ("3d-d", 70.9, 4096)]
)
def test_the_sizes_of_the_papers_models(method, millions, length):
    """With 300 classes. The paper's 25.7M for a 2D ResNet-50 counts ImageNet's 1000."""
    with torch.device("meta"):
        network = DescriptorExtractor(spec := PRETRAINED[f"resnet50-{method}"])
    classifiers = 300 * 2049 * (2 if method == "3d-d" else 1)
    count = sum(each.numel() for each in network.parameters()) + classifiers
    assert (round(count / 1e6, 1), spec.parts * spec.part_length) == (millions, length)


@pytest.mark.parametrize("backbone", ["resnet18", pytest.param("resnet50", marks=pytest.mark.slow)])
def test_the_folded_network_computes_what_the_3d_one_does(backbone):
    """With random weights, so that no slice of a kernel is zero."""
    network = initial_extractor(DescriptorSpec(backbone=backbone, method="3d"), imagenet=False)
    with torch.no_grad():
        network.train()(*views())
        folded = network.eval().folded()
        expected, found = network(*views())[0], folded(*views())[0]
    assert not any(isinstance(each, torch.nn.Conv3d) for each in folded.modules())
    assert (found - expected).abs().max() < 1e-4 * min(1, expected.abs().max())
    assert not torch.allclose(expected, network(*views().flip(0))[0], atol=1e-4)


@pytest.mark.parametrize(("depth", "stride"), [(1, 1), (1, 2), (2, 1)])
def test_the_shortcut_in_training_gives_the_gradients_of_a_3d_convolution(depth, stride):
    torch.manual_seed(0)
    layer, maps = _conv(3, 4, 6, 3, stride), torch.randn(2, 4, depth, 8, 8, requires_grad=True)
    trained, plain = (
        torch.autograd.grad(layer.train(mode)(maps).square().sum(), [maps, layer.weight])
        for mode in (True, False)
    )
    torch.testing.assert_close(trained, plain, rtol=1e-4, atol=1e-4)


def test_an_inflated_network_starts_as_the_2d_one(imagenet):
    left = views()[0]
    flat, deep = (initial_extractor(PRETRAINED[f"resnet18-{method}"]) for method in ("lr", "3d"))
    with torch.no_grad():
        assert deep(left, left)[0] == pytest.approx(flat(left, left)[0][:, :512], abs=1e-4)


def test_the_imagenet_weights_see_a_cat(imagenet):
    import safetensors.torch
    import skimage.data

    from edgestereo.models.pretrained import imagenet_weights

    state, cat = safetensors.torch.load_file(imagenet_weights("resnet18")), skimage.data.chelsea()
    found = initial_extractor(PRETRAINED["resnet18-lr"])(*[torch.tensor(cat[None])] * 2)[0][0, :512]
    assert int((state["fc.weight"] @ found + state["fc.bias"]).argmax()) in range(281, 286)


def test_each_kind_of_model_keeps_to_its_job(retrieval_onnx, tmp_path):
    with pytest.raises(ModelError, match="is a retrieval model"):
        DepthEstimator(retrieval_onnx)
    save_labelled_pairs(pairs := tmp_path / "pairs", count=1)
    assert "is a depth model" in fail(
        "retrieve", "index", pairs, "--model", "zero", "-o", tmp_path / "i"
    )
    assert "no iterations" in fail(
        "export", retrieval_onnx, "--iters", 2, "-o", tmp_path / "x.onnx"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "folded", "precision"),
    [
        ("resnet50-3d", False, "fp32"),
        ("resnet50-3d", True, "fp16"),
        ("resnet18-3d-d", True, "fp16"),
        ("resnet18-lr", True, "int8"),
    ],
)
def test_tensorrt_builds_it(imagenet, monkeypatch, name, folded, precision):
    monkeypatch.setitem(sys.modules, "tensorrt", pytest.importorskip("tensorrt_rtx_bindings"))
    made = pretrained_model(name, PRETRAINED[name].model_copy(update={"size": Size(160, 90)}))
    model = RetrievalModel(made.path, made.source, "any", folded=folded)
    graph = convert(model, ExportOptions(precision)).graph
    assert any(len(each.dims) == 5 for each in graph.graph.initializer) != folded
    assert len(build_engine(graph.SerializeToString()).plan) > 1_000_000


@pytest.mark.slow
def test_a_lower_precision_leaves_a_descriptors_stereo_network_alone(imagenet):
    spec = PRETRAINED["resnet18-3d-d"].model_copy(update={"size": Size(160, 90)})
    model = pretrained_model("resnet18-3d-d", spec)
    graph = convert(model, ExportOptions("fp16")).graph
    types = element_types(graph)
    for node in graph.graph.node:
        if node.op_type == "Conv":
            assert (types[node.output[0]] == TensorProto.FLOAT) == ("stereo" in node.name)
    assert not any("stereo" in name for name in quantisable_convolutions(load_graph(model)))
    halved, exact = plain_runner(emulate_half(graph)), plain_runner(load_graph(model))
    for inputs in scene_samples(spec.size, 8):
        assert measure_parity(halved, exact, [inputs]).relative < RELATIVE_TOLERANCE["fp16"]
