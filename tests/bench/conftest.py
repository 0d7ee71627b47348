import datetime

import pytest

from edgestereo.bench.records import (
    Results,
    TimingMethod,
)
from edgestereo.runtime.machine import describe_machine


@pytest.fixture
def saved(tmp_path):
    def saved(name, *rows, label=None):
        method = TimingMethod(duration_s=1, warm_up_s=1, rounds=1, distinct_frames=1)
        results = Results(
            date=datetime.date(2026, 1, 1),
            label=label,
            machine=describe_machine(),
            versions={},
            method=method,
            rows=rows,
        )
        (path := tmp_path / name).write_text(results.model_dump_json(), encoding="utf-8")
        return path

    return saved
