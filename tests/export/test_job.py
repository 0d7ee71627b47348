"""`edgestereo export`, to ONNX. Engines are tested with the `tensorrt` back end."""

import numpy as np
import onnx
import pytest

from edgestereo import DepthEstimator
from edgestereo.export.graphs import plain_runner
from edgestereo.export.samples import as_inputs
from edgestereo.models.onnx_file import read_onnx
from tests.export.support import check_format
from tests.support import fail, files_under, save_pair, shifted_pair, succeed, succeed_json

PAIR = shifted_pair()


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
    assert "against the expected disparity: 0 px" in succeed(*command, tmp_path / "good.npy").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.onnx", "--precision", "bf16"], "'bf16' is not one of"),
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
