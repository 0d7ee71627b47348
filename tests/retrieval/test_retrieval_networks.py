"""Retrieval's networks, baselines, data and scores."""

import math
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from edgestereo import DepthEstimator, InputError, ModelError
from edgestereo.data.sample import StereoSample
from edgestereo.data.synthetic.flat.clips import ProceduralClips
from edgestereo.export.conversion import ExportOptions, load_graph
from edgestereo.export.engine import build_engine
from edgestereo.export.graphs import element_types, plain_runner
from edgestereo.export.half import emulate_half
from edgestereo.export.int8 import quantisable_convolutions
from edgestereo.export.parity import RELATIVE_TOLERANCE, measure_parity
from edgestereo.export.rewriting import convert
from edgestereo.export.samples import scene_samples
from edgestereo.formats.arrays import Size
from edgestereo.models.loading import load_model, pretrained_model
from edgestereo.models.pretrained import initial_extractor
from edgestereo.models.torch_models import RetrievalModel
from edgestereo.network.checkpoint import load_any_checkpoint
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.descriptor_spec import PRETRAINED, DescriptorSpec
from edgestereo.network.resnet import _conv
from edgestereo.retrieval.baselines import crow, fit_subband, wavelet_distances
from edgestereo.retrieval.dataset import ClipSet, affine_variant, resized
from edgestereo.retrieval.descriptors import distances
from edgestereo.retrieval.recipe import RetrievalRecipe, load_recipe
from edgestereo.retrieval.scores import precisions_at_hits, score_retrieval
from tests.support import fail, save, save_labelled_pairs, shifted_pair, succeed, succeed_json

SMALL = Size(96, 64)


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


def test_a_distance_sums_the_euclidean_distances_of_its_parts():
    query, stored = np.array([[3, 4, 5, 12]]), np.zeros((1, 4))
    assert [distances(query, stored, parts).item() for parts in (2, 1)] == [18, math.sqrt(194)]


def test_mean_average_precision_on_a_worked_example():
    assert precisions_at_hits(np.array([1, 0, 1, 0, 0, 1])).mean() == pytest.approx(
        (1 + 2 / 3 + 1 / 2) / 3
    )
    places, classes = np.array([[0], [1], [3], [7], [20]]), np.array([0, 1, 0, 1, 2])
    scores = score_retrieval(places, classes, lambda a, b: distances(a, b, 1))
    # Each partner comes 2nd, 3rd, 2nd and 2nd. The fifth pair has none, and is no query.
    assert scores.mean_average_precision == pytest.approx((1 / 2 + 1 / 3 + 1 / 2 + 1 / 2) / 4)
    assert scores.precisions == pytest.approx([scores.mean_average_precision] * 20)
    constant = score_retrieval(places * 0, classes, lambda a, b: distances(a, b, 1))
    assert constant.mean_average_precision == 1 / 4


def test_crow_favours_rare_channels():
    maps = np.array([[[1, 1]], [[3, 0]]], np.float32)
    by_place = np.sqrt(np.array([4, 1]) / 17**0.5)
    expected = np.array([by_place.sum() * math.log(1.5), 3 * by_place[0] * math.log(3)])
    assert crow(maps) == pytest.approx(expected / np.linalg.norm(expected), abs=1e-4)


def test_wavelet_statistics_of_known_distributions():
    rng = np.random.default_rng(0)
    normal, laplace = rng.normal(0, 10, (7, 50_000)), rng.laplace(0, 10, (7, 50_000))
    assert fit_subband(normal)[[0, 7]] == pytest.approx([math.log(10 * 2**0.5), 2], rel=0.04)
    assert fit_subband(laplace)[[0, 7]] == pytest.approx([math.log(10), 1], rel=0.04)
    linked = normal.copy()
    linked[1] = 0.6 * normal[0] + 0.8 * normal[1]
    fits = np.array([[fit_subband(each)] for each in (normal, 2 * normal, linked)])
    # Between normal distributions: (r + 1 / r) / 2 - 1 for variances, and c^2 / (1 - c^2).
    expected = [0, 7 * ((4 + 1 / 4) / 2 - 1), 0.36 / 0.64]
    assert wavelet_distances(fits[:1], fits)[0] == pytest.approx(expected, rel=0.06, abs=1e-6)


@given(st.integers(0, 10**6))
def test_a_variant_moves_both_views_and_the_disparity_alike(seed):
    view = np.zeros((64, 96, 3), np.uint8)
    view[22:42, 38:58] = 255
    sample = StereoSample(view, view.copy(), view[..., 0] / np.float32(25.5))
    found = affine_variant(np.random.default_rng(seed), sample)
    scale = math.sqrt(found.left.sum() / view.sum())
    assert np.array_equal(found.left, found.right)
    assert found.disparity_px == pytest.approx(found.left[..., 0] / 25.5 * scale, abs=0.2)
    assert resized(sample, Size(48, 64)).disparity_px.max() == 5


def test_a_clips_truth_is_what_a_stereo_network_sees_and_its_camera_moves(estimator):
    clips = ProceduralClips(Size(256, 144), seed=2)
    frames = [clips.frame(clip, index) for clip in range(4) for index in (0, 9)]
    errors_px = [estimator.estimate(e.left, e.right).disparity_px - e.disparity_px for e in frames]
    assert np.median(np.abs(errors_px)) < 0.5
    assert np.mean(np.abs(frames[0].disparity_px - frames[1].disparity_px) > 0.5) > 0.2


def test_the_papers_recipe_makes_the_papers_data_set(tmp_path):
    recipe = load_recipe("paper", data="procedural")
    clips = ClipSet(recipe, tmp_path, None)
    assert (len(clips.training), len(clips.test)) == (50_400, 12_600)
    assert not {*clips.training} & {*clips.test}
    assert (recipe.size, recipe.batch, recipe.optimizer.learning_rate) == ((480, 270), 16, 1e-4)
    assert (recipe.optimizer.kind, recipe.optimizer.weight_decay) == ("adamw", 0)


def test_clips_of_flyingthings_and_of_folders(tmp_path):
    left = shifted_pair()[0]
    for clip in range(3):
        for frame in ("0006", "0007"):
            for frames in ("frames_cleanpass", "frames_finalpass"):
                save(tmp_path / f"things/{frames}/TRAIN/A/{clip}/left/{frame}.png", left)
        save_labelled_pairs(tmp_path / f"own/place{clip}", count=2)
    (tmp_path / "own/place1/disparity").rename(tmp_path / "unlabelled")

    def clips(data, path, **options):
        recipe = RetrievalRecipe(steps=1, data=data, path=path, clips=2, width=96, height=64)
        return ClipSet(recipe, tmp_path, lambda view, _: view[..., 0] * 0 + 7.0, **options)

    assert list(map(len, clips("flyingthings", "things").clips)) == [2, 2]
    assert len(clips("flyingthings", "things", unseen=True).clips) == 1
    own = clips("folders", "own")
    firsts = [own.test[0]._replace(clip=clip, variant=0) for clip in (0, 1)]
    assert [own.read(item).disparity_px.mean() for item in firsts] == [5, 7]
    with pytest.raises(InputError, match="a folder for each class"):
        clips("folders", "unlabelled")


@pytest.mark.slow
def test_train_eval_export_and_index(imagenet, tmp_path):
    (recipe := tmp_path / "tiny.toml").write_text(
        "backbone = 'resnet18'\nwidth = 96\nheight = 64\nclips = 3\nvariants = 1\nbatch = 6\n"
        "steps = 48\nvalidations = 2\nvalidation_pairs = 12\noptimizer.learning_rate = 5e-4"
    )
    report = succeed_json("retrieve", "train", recipe, "--threads", 1, "-o", tmp_path / "run")
    halfway, last = report["validations"]
    assert halfway["views_percent"] == last["views_percent"] > 70
    assert last["disparity_percent"] > halfway["disparity_percent"]
    trained = tmp_path / "run/model.safetensors"
    stereo = load_any_checkpoint(trained).network.stereo.state_dict()
    bundled = load_model("zero-rt").checkpoint().network.state_dict()
    assert all(torch.equal(each, bundled[name]) for name, each in stereo.items())
    names = trained, "resnet18-3d-d", "crow", "wavelet"
    models = [each for name in names for each in ("--model", name)]
    scores = succeed_json("retrieve", "eval", recipe, *models, "-o", tmp_path / "curves.png")
    # Chance is about 0.35.
    assert all(each["mean_average_precision"] > 0.5 for each in scores["splits"]["paper"].values())
    assert len(scores["splits"]["unseen"]) == 4
    succeed("export", trained, "-o", tmp_path / "places.onnx", "--precision", "fp16")
    save_labelled_pairs(tmp_path / "pairs", count=2)
    options = "--model", tmp_path / "places.onnx", "-o", tmp_path / "index"
    assert succeed_json("retrieve", "index", tmp_path / "pairs", *options)["added"] == 2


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
