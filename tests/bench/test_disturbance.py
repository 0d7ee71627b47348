import json

import pytest

from edgestereo.bench.disturbance import find_disturbances
from edgestereo.bench.records import (
    read_results,
)
from tests.bench.support import in_turns
from tests.support import succeed


@pytest.mark.parametrize(
    ("sgbm_ms", "options", "sign"),
    [
        ([20, 21, 20], {"host_ms": [10, 10, 11], "foreign_cpu_percent": 5}, None),
        ([20, 30, 40], {"host_ms": [10, 15, 20]}, "its time varied by 33%"),
        ([10, 20, 40], {"host_ms": [10, 10, 10]}, "its ratio to SGBM varied by 75%"),
        ([20] * 5, {"host_ms": [10, 10, 60, 10, 10]}, "mean time 100% above its median"),
        ([20] * 3, {"host_ms": [10] * 3, "network_share": 1.2}, "the network alone took 20%"),
        ([20] * 3, {"host_ms": [10] * 3, "foreign_cpu_percent": 40}, "other work took 40%"),
    ],
)
def test_a_disturbed_row_is_flagged_with_its_sign(saved, sgbm_ms, options, sign):
    path = saved("a.json", in_turns("sgbm", sgbm_ms), in_turns("zero", **options))
    results, printed = read_results(path), succeed("bench", "report", path, "--json")
    assert len(find_disturbances(results.timings()[1])) == bool(sign)
    assert json.loads(printed.stdout)["rows"][1]["Notes"] == (sign and "disturbed")
    assert sign in printed.stderr if sign else not printed.stderr
