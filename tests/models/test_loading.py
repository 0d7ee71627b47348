"""Loading bundled models, checkpoints and ONNX files, sound or damaged."""

import hashlib
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgestereo import DepthEstimator, InputError, ModelError
from edgestereo.bench.profiling import graph_size
from edgestereo.export.graphs import fix_size, plain_runner
from edgestereo.export.parity import measure_parity
from edgestereo.export.samples import PARITY_SIZE, parity_samples
from edgestereo.export.tracing import module_runner
from edgestereo.formats.arrays import Size
from edgestereo.models.bundled import BUNDLED_MODELS, bundled_path
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import encode_onnx, read_onnx
from edgestereo.network.presets import PRESETS
from edgestereo.network.raft_options import RaftOptions
from tests.export.support import check_format
from tests.support import fail, save_pair, shifted_pair

PAIR = shifted_pair()


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_a_bundled_file_is_its_checkpoint(name):
    model = load_model(name)
    check_format(model.stored_graph())
    checkpoint = bundled_path(name, ".safetensors").read_bytes()
    assert model.card.source_sha256 == hashlib.sha256(checkpoint).hexdigest()
    assert model.card.parameters <= 1_140_000
    assert model.spec == PRESETS[name]
    samples = parity_samples(PARITY_SIZE, 1)
    assert (
        measure_parity(
            plain_runner(model.stored_graph()), module_runner(model.module()), samples
        ).p99_px
        < 0.005
    )


def test_the_graph_of_zero_rt_is_lean():
    nodes, written_mb = graph_size(fix_size(load_model("zero-rt").stored_graph(), Size(1248, 384)))
    assert nodes <= 400
    assert written_mb <= 714


def test_a_runs_model_is_named_with_its_folder(tiny_checkpoint, tmp_path, monkeypatch):
    (run := tmp_path / "first run").mkdir()
    (run / "model.safetensors").write_bytes(tiny_checkpoint.read_bytes())
    monkeypatch.chdir(run)
    assert load_model("model.safetensors").name == "first run/model"
    assert load_model(tiny_checkpoint).name == "tiny"


def test_a_hash_sign_in_a_name_picks_weights_only_where_no_such_file_exists(
    tiny_checkpoint, tmp_path
):
    (path := tmp_path / "a.pth#2.safetensors").write_bytes(tiny_checkpoint.read_bytes())
    assert load_model(path).name == "a.pth#2"
    with pytest.raises(InputError, match="not a RAFT-Stereo checkpoint"):
        load_model(f"{tiny_checkpoint}#ema")
    with pytest.raises(InputError, match="other weights than --weights model"):
        load_model("run.pth#ema", raft=RaftOptions(weights="model"))


def reversed_weights(content):
    raw = max(
        (each.raw_data for each in onnx.load_model_from_string(content).graph.initializer), key=len
    )
    return content.replace(raw, raw[::-1])


def with_unknown_operator(content):
    return content.replace(b'"\x04Tanh', b'"\x04Tang')


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "not ONNX"),
        (lambda content: content.replace(b"edgestereo.card", b"someone.elses.1"), "no model card"),
        (lambda content: content.replace(b'"format_version":1', b'"format_version":2'), "Upgrade"),
        (lambda content: content.replace(b"stereo.checksum", b"stereo.whatever"), "or checksum"),
        (reversed_weights, "are damaged"),
        (with_unknown_operator, "Export (it|the model) again"),
    ],
)
def test_a_damaged_model_gives_an_error_and_no_output(tiny_onnx, tmp_path, damage, message):
    (path := tmp_path / "bad.onnx").write_bytes(damage(tiny_onnx.read_bytes()))
    options = "--model", path, "--backend", "onnxruntime"
    assert re.search(message, fail("depth", *save_pair(tmp_path), "-o", tmp_path / "out", *options))
    assert re.search(message, fail("export", path, "-o", tmp_path / "out/a.onnx"))
    assert not (tmp_path / "out").exists()


def test_a_model_that_gives_nan_is_an_error(tiny_onnx, tmp_path):
    graph, card = read_onnx(tiny_onnx)
    last = [node for node in graph.graph.node if node.op_type == "Conv"][-1]
    bias = next(each for each in graph.graph.initializer if each.name == last.input[2])
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) * np.nan, bias.name))
    (path := tmp_path / "nan.onnx").write_bytes(encode_onnx(graph, card))
    with pytest.raises(ModelError, match="not finite"):
        DepthEstimator(path, backend="onnxruntime").estimate(*PAIR)
    assert "not finite" in fail("export", path, "-o", tmp_path / "a.onnx")
