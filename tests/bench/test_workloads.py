from edgestereo.bench.cases import Case
from edgestereo.bench.workloads import load_workload
from tests.bench.support import SIZE
from tests.support import shifted_pair


def test_the_network_alone_copies_nothing_and_waits(device, tiny_onnx):
    workload = load_workload(
        Case(model=str(tiny_onnx), backend="tensorrt", precision="fp32", size=SIZE)
    )
    pair = shifted_pair(width=128, height=64)
    workload.host_call(*pair)()
    # The first call waits for the stream of the whole frame, which is another.
    workload.network_call(*pair)()
    device.calls.clear()
    workload.network_call(*pair)()
    assert device.calls == ["cuGraphLaunch", "synchronize"]
    assert workload.profile(*pair).stage_ms == {"features": 0.25}


def test_the_eager_baseline_needs_no_weights():
    workload = load_workload(Case(model="raft-stereo-rt", backend="torch-eager", size=SIZE))
    assert (workload.identity.iterations, workload.identity.sha256) == (7, None)
    assert workload.host_call(*shifted_pair(width=128, height=64))().shape == (1, 64, 128)
