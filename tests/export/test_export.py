import hashlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from edgestereo import DepthEstimator, ModelError
from edgestereo.bench.profiling import graph_size
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.dataflow import geometry_tensors
from edgestereo.export.graphs import element_types, fix_size, plain_runner
from edgestereo.export.half import emulate_half, to_half
from edgestereo.export.parity import TOLERANCE_PX, measure_gap
from edgestereo.export.rewriting import convert
from edgestereo.export.samples import PARITY_SIZE, as_inputs, parity_samples
from edgestereo.formats.arrays import Size
from edgestereo.models.bundled import BUNDLED_MODELS, bundled_path
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import encode_onnx, read_onnx
from edgestereo.network.presets import PRESETS
from tests.support import fail, files_under, save_pair, shifted_pair, succeed, succeed_json

PAIR = shifted_pair()


def interface(values):
    tensors = {value.name: value.type.tensor_type for value in values}
    return {
        name: (each.elem_type, [side.dim_value or side.dim_param for side in each.shape.dim])
        for name, each in tensors.items()
    }


def check_format(graph, height="height", width="width", outputs=("confidence", "too_near")):
    onnx.checker.check_model(graph, full_check=True)
    assert [(each.domain, each.version) for each in graph.opset_import] == [("", 17)]
    assert graph.ir_version == 8
    view, values = (
        (TensorProto.UINT8, [1, height, width, 3]),
        (TensorProto.FLOAT, [1, height, width]),
    )
    assert interface(graph.graph.input) == {"left": view, "right": view}
    assert interface(graph.graph.output) == dict.fromkeys(["disparity", *outputs], values)
    operators = {node.op_type for node in graph.graph.node}
    assert not operators & {"Loop", "If", "GridSample", "BatchNormalization", "LayerNormalization"}
    return operators


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_a_bundled_file_is_its_checkpoint(name):
    model = load_model(name)
    check_format(model.graph())
    checkpoint = bundled_path(name, ".safetensors").read_bytes()
    assert model.card.source_sha256 == hashlib.sha256(checkpoint).hexdigest()
    assert model.card.parameters <= 1_140_000
    assert model.spec == PRESETS[name]
    samples = parity_samples(PARITY_SIZE, 1)
    assert measure_gap(plain_runner(model.graph()), model.module().run, samples).p99_px < 0.005


def test_the_graph_of_zero_rt_is_lean():
    nodes, written_mb = graph_size(fix_size(load_model("zero-rt").graph(), Size(1248, 384)))
    assert nodes <= 400
    assert written_mb <= 714


def test_a_runs_model_is_named_with_its_folder(tiny_checkpoint, tmp_path, monkeypatch):
    (run := tmp_path / "first run").mkdir()
    (run / "model.safetensors").write_bytes(tiny_checkpoint.read_bytes())
    monkeypatch.chdir(run)
    assert load_model("model.safetensors").name == "first run/model"
    assert load_model(tiny_checkpoint).name == "tiny"


def test_a_checkpoint_exports_with_its_size_and_iterations(tiny_checkpoint, tmp_path):
    path = tmp_path / "fixed.onnx"
    report = succeed_json("export", tiny_checkpoint, "-o", path, "--size", "100x70", "--iters", 3)
    graph, card = read_onnx(path)
    assert not check_format(graph, 70, 100, ["confidence"]) & {"Shape", "Range"}
    assert (card.size, card.iterations, card.max_disparity_px) == ((100, 70), 3, 32)
    assert report["gap"]["mean_px"] < 0.001
    pair = shifted_pair(width=100, height=70)
    found, three, one = (
        DepthEstimator(model, backend=backend, iters=iters).estimate(*pair).disparity_px
        for model, backend, iters in [
            (path, "onnxruntime", None),
            (tiny_checkpoint, "torch", 3),
            (tiny_checkpoint, "onnxruntime", None),
        ]
    )
    assert np.abs(found - three).mean() < 0.001 < np.abs(found - one).mean()


def test_fp16_halves_the_convolutions_and_never_the_geometry(tmp_path):
    report = succeed_json(
        "export", "zero-rt", "-o", path := tmp_path / "a.onnx", "--precision", "fp16"
    )
    graph, card = read_onnx(path)
    check_format(graph)
    types = element_types(graph)
    convolutions = [node for node in graph.graph.node if node.op_type == "Conv"]
    assert {types[node.output[0]] for node in convolutions} == {TensorProto.FLOAT16}
    assert TensorProto.FLOAT16 not in {types[name] for name in geometry_tensors(graph)}
    assert card.precision == "fp16"
    assert 1e-4 < report["gap"]["mean_px"] < 0.02
    # FP16 disparity would move in steps of 0.125 px here.
    far_px = plain_runner(emulate_half(graph))(as_inputs(*shifted_pair(170, 400)))["disparity"]
    assert np.mean(far_px[far_px > 128] % 0.125 == 0) < 0.01
    with pytest.raises(ModelError, match="already fp16"):
        DepthEstimator(path, precision="int8")


@pytest.mark.parametrize("size", [Size(128, 64), Size(480, 270), Size(640, 480)])
def test_a_sound_export_is_far_inside_its_tolerance_at_any_size(size):
    gap = convert(load_model("zero-rt"), ExportOptions("fp16", size)).gap
    assert gap.mean_px < TOLERANCE_PX["fp16"] / 10


def test_what_would_overflow_stays_fp32(tiny_onnx):
    graph, inputs = onnx.load(tiny_onnx), as_inputs(*PAIR)
    first = next(node for node in graph.graph.node if node.name.endswith("stem/Conv"))
    weight = next(each for each in graph.graph.initializer if each.name == first.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1e6, weight.name))
    guarded = plain_runner(emulate_half(to_half(graph, [inputs])))
    assert measure_gap(guarded, plain_runner(graph), [inputs]).mean_px < 0.1
    black = {name: 0 * view for name, view in inputs.items()}
    unguarded = plain_runner(emulate_half(to_half(graph, [black])))
    with pytest.raises(ModelError, match="not finite"):
        measure_gap(unguarded, plain_runner(graph), [inputs]).check(0.1, "It")


def scales(graph):
    weights = {each.name: numpy_helper.to_array(each) for each in graph.graph.initializer}
    nodes = [node for node in graph.graph.node if node.op_type == "QuantizeLinear"]
    assert all(
        weights[node.input[2]].dtype == np.int8 and not weights[node.input[2]].any()
        for node in nodes
    )
    return [weights[node.input[1]].tolist() for node in nodes]


def test_int8_is_symmetric_and_follows_the_users_pairs(tiny_onnx, tmp_path):
    save_pair(tmp_path / "pairs")
    command = "export", tiny_onnx, "--precision", "int8", "--tolerance-px", 5, "-o"
    succeed(*command, tmp_path / "a.onnx")
    succeed(*command, tmp_path / "b.onnx", "--calibration-pairs", tmp_path / "pairs")
    rendered, own = (read_onnx(tmp_path / name)[0] for name in ("a.onnx", "b.onnx"))
    assert "DequantizeLinear" in check_format(own, outputs=["confidence"])
    assert scales(rendered) != scales(own)


def test_an_export_past_its_tolerance_keeps_nothing(tiny_onnx, tmp_path):
    options = "--precision", "fp16", "--tolerance-px", 1e-7
    assert "tolerance is 1e-07 px" in fail("export", tiny_onnx, "-o", tmp_path / "a.onnx", *options)
    assert files_under(tmp_path) == []


def test_expect_compares_the_exported_graph(tiny_onnx, tmp_path):
    expected_px = plain_runner(onnx.load(tiny_onnx))(as_inputs(*PAIR))["disparity"]
    command = "export", tiny_onnx, "-o", tmp_path / "a.onnx", "--expect", *save_pair(tmp_path)
    for name, values in {
        "good": expected_px,
        "off": expected_px + 1,
        "cut": expected_px[:, 1:],
    }.items():
        np.save(tmp_path / name, values)
    assert "by 1 px on average" in fail(*command, tmp_path / "off.npy")
    assert "192x95" in fail(*command, tmp_path / "cut.npy")
    assert "Gap to the expected disparity: 0 px" in succeed(*command, tmp_path / "good.npy").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.tflite"], "unknown suffix"),
        (["-o", "a.engine"], "Give --size"),
        (["-o", "a.engine", "--size", "128x64", "--max-size", "64x64"], "outside the range"),
        (["-o", "a.onnx", "--max-size", "640x480"], "for engines"),
        (["-o", "a.onnx", "--size", "32x32"], "64 px a side"),
        (["-o", "a.onnx", "--slow-fast"], "not a RAFT-Stereo"),
        (["-o", "a.onnx", "--tolerance-px", "nan"], "finite"),
        (["-o", "a.onnx", "--calibration-pairs", "."], "--precision"),
        (["-o", "a.safetensors", "--precision", "fp16"], "no size or precision"),
    ],
)
def test_options_that_do_not_fit(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in fail("export", "zero-rt", *arguments)
    assert files_under(tmp_path) == []


def test_an_export_does_not_replace_its_source(tiny_onnx):
    assert "one of the inputs" in fail("export", tiny_onnx, "-o", tiny_onnx, "--precision", "fp16")


def flipped_weights(content):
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
        (flipped_weights, "are damaged"),
        (with_unknown_operator, "Export the model again"),
    ],
)
def test_a_damaged_model_gives_an_error_and_no_output(tiny_onnx, tmp_path, damage, message):
    (path := tmp_path / "bad.onnx").write_bytes(damage(tiny_onnx.read_bytes()))
    options = "--model", path, "--backend", "onnxruntime"
    assert message in fail("depth", *save_pair(tmp_path), "-o", tmp_path / "out", *options)
    assert "Error" in fail("export", path, "-o", tmp_path / "out/a.onnx", "--precision", "fp16")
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
