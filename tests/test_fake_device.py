"""Each guard of the simulated device trips, so the tests that pass on it mean something."""

import numpy as np
import onnx
import pytest

from edgestereo.export.engine import build_engine, tensorrt_logger
from edgestereo.export.graphs import plain_for_tensorrt
from tests import fake_device
from tests.fake_device import MisuseError


@pytest.fixture
def raw(monkeypatch):
    device = fake_device.install(monkeypatch)
    device.push()
    return device


@pytest.fixture
def execution(raw, tiny_onnx):
    graph = plain_for_tensorrt(onnx.load(tiny_onnx)).SerializeToString()
    plan = build_engine(graph, dict.fromkeys(("left", "right"), [(1, 64, 64, 3)] * 3)).plan
    runtime = raw.trt.Runtime(tensorrt_logger(raw.trt))
    engine = runtime.deserialize_cuda_engine(plan)
    raw.kept_alive = runtime, engine
    return engine.create_execution_context()


def test_only_a_cast_reads_uint8(raw, tiny_onnx):
    with pytest.raises(MisuseError, match="uint8 in Shape"):
        build_engine(tiny_onnx.read_bytes())


def bind(raw, execution, output_bytes=64 * 64 * 4):
    for name in ("left", "right"):
        execution.set_input_shape(name, (1, 64, 64, 3))
        execution.set_tensor_address(name, int(raw.cuda.mem_alloc(64 * 64 * 3)))
    for name in ("disparity", "confidence"):
        execution.set_tensor_address(name, int(raw.cuda.mem_alloc(output_bytes)))


def test_a_call_needs_a_context(raw):
    raw.push(-1)
    with pytest.raises(MisuseError, match="no context"):
        raw.cuda.mem_alloc(4)


def test_shapes_come_before_reading_them(execution):
    with pytest.raises(MisuseError, match="before the inputs"):
        execution.get_tensor_shape("disparity")


def test_addresses_come_before_a_run(execution):
    with pytest.raises(MisuseError, match="no address"):
        execution.execute_async_v3(1)


def test_a_run_comes_before_a_capture(raw, execution):
    bind(raw, execution)
    raw.driver.cuStreamBeginCapture(stream := raw.new_stream(), None)
    with pytest.raises(MisuseError, match="before a first run"):
        execution.execute_async_v3(stream)
    with pytest.raises(MisuseError, match="during a capture"):
        raw.cuda.Context.synchronize()


def test_a_tensors_buffer_has_its_size(raw, execution):
    bind(raw, execution, output_bytes=64 * 64)
    with pytest.raises(MisuseError, match="wrong size"):
        execution.execute_async_v3(1)


def test_a_copy_is_pinned_and_of_the_right_size(raw):
    stream, allocation = raw.cuda.Stream(), raw.cuda.mem_alloc(8)
    with pytest.raises(MisuseError, match="pageable"):
        raw.cuda.memcpy_htod_async(allocation, np.zeros(8, np.uint8), stream)
    with pytest.raises(MisuseError, match="wrong size"):
        raw.cuda.memcpy_htod_async(allocation, raw.cuda.pagelocked_zeros(4, np.uint8), stream)


def test_nothing_arrives_without_a_synchronisation(raw):
    stream, allocation = raw.cuda.Stream(), raw.cuda.mem_alloc(8)
    host = raw.cuda.pagelocked_zeros(8, np.uint8)
    raw.cuda.memcpy_dtoh_async(host, allocation, stream)
    assert not host.any()
    with pytest.raises(AssertionError, match="missing synchronisation"):
        raw.check_clean()
    with pytest.raises(MisuseError, match="free with no synchronisation"):
        allocation.free()
    stream.synchronize()
    assert host.all()


def test_a_pushed_context_and_a_leak_are_noticed(raw):
    raw.cuda.mem_alloc(8)
    with pytest.raises(AssertionError, match="still pushed"):
        raw.check_clean()
    raw.push(-1)
    with pytest.raises(AssertionError, match="leak"):
        raw.check_clean()


def test_a_misuse_that_was_caught_still_counts(raw):
    with pytest.raises(MisuseError):
        raw.driver.cuGraphLaunch(("executable", 1), 1)
    with pytest.raises(AssertionError, match="no such graph"):
        raw.check_clean()
