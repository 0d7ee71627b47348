"""`Model.weights()`, which a back end with no torch runs from."""

import json

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import numpy_helper
from safetensors import safe_open

from edgestereo import BackendError, DepthEstimator, ModelError
from edgestereo.models.bundled import BUNDLED_MODELS, bundled_path
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import encode_onnx, read_onnx
from edgestereo.models.torch_models import UntrainedModel
from edgestereo.network.checkpoint import Checkpoint, save_checkpoint
from edgestereo.network.layers import conv, normed
from edgestereo.network.model import StereoNetwork
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.network.weights import fold_batch_norms
from tests.support import TINY_ARCHITECTURE, run_python, shifted_pair, succeed


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (np.float32, values.shape)
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_folded_convolution_computes_what_it_did_with_its_batch_norm():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(normed(conv(3, 5, 3), "batch", relu=False)).eval()
    for values in [*layers.parameters(), layers[0][1].running_mean]:
        values.data.normal_()
    layers[0][1].running_var.uniform_(1e-5, 1e-4)  # small enough for eps to matter
    folded = fold_batch_norms({name: x.numpy() for name, x in layers.state_dict().items()})
    assert list(folded) == ["0.0.weight", "0.0.bias"]
    images = torch.randn(1, 3, 6, 6)
    found = torch.conv2d(images, *map(torch.tensor, folded.values()), padding=1)
    torch.testing.assert_close(found, layers(images), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_a_bundled_model_has_the_card_and_the_digest_of_its_onnx_file(name):
    model, file = load_model(name), load_model(bundled_path(name, ".onnx"))
    assert model.card.model_dump_json() == file.card.model_dump_json()
    assert model.digest == file.digest


def test_checkpoints_give_weights_with_no_torch_and_name_the_extra_for_more(
    tiny_checkpoint, empty_cache
):
    code = """
import sys
sys.modules["torch"] = None
from edgestereo import BackendError
from edgestereo.export.conversion import load_graph
from edgestereo.models.loading import load_model
for model in load_model("zero", 6), load_model(sys.argv[1]):
    print(model.spec.stage_iterations(model.card.iterations), len(model.weights()))
    for ask in lambda: load_graph(model), model.module, model.checkpoint, model.encode_checkpoint:
        try:
            ask()
        except BackendError as error:
            print(str(error).rpartition(" ")[2])
"""
    ended = run_python(code, tiny_checkpoint)
    refusals = ["'edgestereo[train]'"] * 4
    zero, tiny = (len(load_model(each).weights()) for each in ("zero", tiny_checkpoint))
    expected = [f"[6, 4] {zero}", *refusals, f"[1] {tiny}", *refusals]
    assert ended.stdout.splitlines() == expected, ended.stderr


def test_an_untrained_model_gives_the_weights_of_its_module():
    model = UntrainedModel("tiny", ArchitectureSpec.model_validate(TINY_ARCHITECTURE))
    network = model.checkpoint().network
    state = {name: each.numpy() for name, each in network.state_dict().items()}
    assert_same_weights(model.weights(), fold_batch_norms(state))
    assert model.card.parameters == network.parameter_count
    assert not any(each.flags.writeable for each in model.weights().values())


def rewritten(source, path, change):
    """The checkpoint as another tool would save it."""
    with safe_open(source, "pt") as file:
        metadata = json.loads(file.metadata()["edgestereo"])
    metadata["checksum"]["byte_count"] = 0
    state = change(safetensors.torch.load_file(source))
    safetensors.torch.save_file(state, path, {"edgestereo": json.dumps(metadata)})
    return path


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_checkpoint_of_another_type_and_with_no_counters_loads(tiny_checkpoint, tmp_path, dtype):
    def convert(state):
        return {name: x.to(dtype) for name, x in state.items() if x.is_floating_point()}

    path = rewritten(tiny_checkpoint, tmp_path / "other.safetensors", convert)
    model, stored = load_model(path), safetensors.torch.load_file(path)
    expected = fold_batch_norms({name: each.float().numpy() for name, each in stored.items()})
    assert_same_weights(model.weights(), expected)
    found = model.checkpoint().network.features.output.weight
    assert torch.equal(found, stored["features.output.weight"].float())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.output.bias": None}, "do not fit"),
        ({"features.output.bias": torch.zeros(9)}, "do not fit"),
        ({"features.trunk.stem.mix.1.running_mean": None}, "do not fit"),
        ({"features.spare": torch.zeros(8)}, "do not fit"),
        ({"features.output.bias": torch.full((8,), torch.inf)}, "not finite"),
        ({"features.trunk.stem.mix.1.running_var": -torch.ones(8)}, "not finite"),
        ({"features.output.bias": torch.zeros(8, dtype=torch.bfloat16)}, "Save them as float32"),
    ],
)
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_weights_that_cannot_run_are_refused(tiny_checkpoint, tmp_path, changes, message, backend):
    def change(state):
        return {name: each for name, each in (state | changes).items() if each is not None}

    path = rewritten(tiny_checkpoint, tmp_path / "bad.safetensors", change)
    with pytest.raises(ModelError, match=message):
        DepthEstimator(path, backend=backend).estimate(*shifted_pair())


def test_an_export_gives_the_weights_of_its_source_for_little_more_space(tmp_path):
    succeed("export", "zero-rt", "-o", any_size := tmp_path / "a.onnx")
    succeed("export", any_size, "-o", fixed := tmp_path / "b.onnx", "--size", "128x64")
    for path in (any_size, fixed):
        assert_same_weights(load_model(path).weights(), load_model("zero-rt").weights())
    assert any_size.stat().st_size < 1.05 * bundled_path("zero-rt", ".onnx").stat().st_size


def test_a_traced_export_gives_the_weights_of_its_checkpoint(tiny_checkpoint, tiny_onnx):
    assert_same_weights(load_model(tiny_onnx).weights(), load_model(tiny_checkpoint).weights())


def with_another_operator(graph):
    next(node for node in graph.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"


def with_one_more_initializer(graph):
    graph.graph.initializer.append(numpy_helper.from_array(np.ones(3, np.float32), "spare"))


def with_another_card(graph):
    card = next(each for each in graph.metadata_props if each.key == "edgestereo.card")
    card.value = card.value.replace('"iterations":1', '"iterations":2')


@pytest.mark.parametrize(
    "edit", [with_another_operator, with_one_more_initializer, with_another_card]
)
def test_an_edited_export_runs_only_as_a_graph(tiny_onnx, tmp_path, edit):
    edit(graph := onnx.load(tiny_onnx))
    onnx.save(graph, path := tmp_path / "edited.onnx")
    with pytest.raises(BackendError, match="changed after its export"):
        load_model(path).weights()
    with DepthEstimator(path) as estimator:
        assert estimator.backend != "native"
        assert estimator.estimate(*shifted_pair()).disparity_px.shape == (96, 192)
    succeed("export", path, "-o", again := tmp_path / "again.onnx")
    with pytest.raises(BackendError, match="has no weight map"):
        load_model(again).weights()


def test_other_forms_say_why_they_have_no_weights(tiny_onnx, retrieval_onnx, tmp_path):
    (older := tmp_path / "older.onnx").write_bytes(encode_onnx(*read_onnx(tiny_onnx)))
    options = "--precision", "fp16", "--tolerance-px", 5
    succeed("export", tiny_onnx, "-o", half := tmp_path / "half.onnx", *options)
    for path, message in [
        (older, "Export it again"),
        (half, "no FP32 depth weights"),
        (retrieval_onnx, "no FP32 depth weights"),
    ]:
        with pytest.raises(BackendError, match=message):
            load_model(path).weights()


def test_an_export_with_no_band_volume_names_no_weights(tmp_path):
    stage = TINY_ARCHITECTURE["stages"][0] | {
        "stride": 4,
        "update": {"kind": "residual", "width": 8},
    }
    changes = {"volume": {"kind": "all-pairs", "levels": 1}, "stages": [stage]}
    torch.manual_seed(0)
    network = StereoNetwork(ArchitectureSpec.model_validate(TINY_ARCHITECTURE | changes))
    save_checkpoint(source := tmp_path / "a.safetensors", Checkpoint(network))
    succeed("export", source, "-o", path := tmp_path / "a.onnx", "--tolerance-px", 5)
    with pytest.raises(BackendError, match="has no weight map"):
        load_model(path).weights()
