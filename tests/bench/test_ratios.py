import pytest

from edgestereo.bench.ratios import time_ratio
from edgestereo.bench.records import (
    read_results,
)
from tests.bench.support import in_turns
from tests.support import fail, succeed, succeed_json


def test_ratios_are_taken_within_turns(saved):
    # Ratios of 0.4, 0.5 and 0.6, where the ratio of the medians would be 0.6.
    path = saved(
        "a.json",
        in_turns("sgbm", [100, 10, 20, 50, 50, 50]),
        in_turns("zero", [40, 5, 12], backend="native"),
        in_turns("zero", [80, 10, 24], backend="openvino", precision="int8"),
        in_turns("zero", [100, 100, 100], first=3, backend="openvino", precision="fp32"),
        in_turns("zero-rt", [1, 1, 1], backend="native"),
    )
    _, native, *_, other_model = read_results(path).timings()
    assert time_ratio(native) == pytest.approx((0.5, 20))
    assert time_ratio(native, "openvino:int8") == (0.5, 0)
    assert time_ratio(native, "openvino:fp32") == (0.25, None)
    assert time_ratio(other_model, "openvino") is None
    options = "--against", "openvino:int8", "--against", "tensorrt"
    cells = succeed_json("bench", "report", path, *options)["rows"][1]
    assert (cells["x SGBM spread %"], cells["x openvino:int8"]) == (20, 0.5)
    outputs = [path.with_suffix(suffix) for suffix in (".md", ".csv")]
    printed = succeed("bench", "report", path, *options, *(f"-o{each}" for each in outputs))
    for text in (printed.stdout, *(each.read_text() for each in outputs)):
        assert "x openvino:int8 spread %" in text
    assert "No case ran on tensorrt" in printed.stderr
    assert "openvino:fp32" in fail("bench", "--against", "openvino:fp64")
