from edgestereo.bench.cases import Case, plan_cases
from edgestereo.formats.arrays import Size
from tests.bench.support import SIZE


def test_the_standard_suite_needs_no_torch_and_axes_multiply():
    standard = plan_cases()
    assert {case.model for case in standard} == {"sgbm", "stereobm", "zero", "zero-rt"}
    assert {case.size for case in standard} == {(1242, 375)}
    assert not any("torch" in case.backend or case.iterations for case in standard)
    axes = {"precisions": ["fp32", "int8"], "sizes": [SIZE, Size(64, 64)], "iterations": [1, 2]}
    cases = plan_cases(models=["zero"], backends=["openvino"], raft=True, **axes)
    assert len(cases) == 2 * (2 + 4 + 4 * 3)
    assert Case(model="raft-stereo", backend="torch-eager", size=SIZE) in cases
