from edgestereo.bench.records import (
    Row,
)
from tests.bench.support import row
from tests.support import fail, succeed


def test_a_baseline_fails_a_regression_and_forgives_a_busy_machine(saved):
    baseline = saved("old.json", row("sgbm", 20), row(ms=10))

    def arguments(*rows, **options):
        return "bench", "report", saved("new.json", *rows, **options), "--baseline", baseline

    succeed(*arguments(row("sgbm", 40), row(ms=21)))
    assert "30% slower" in fail(*arguments(row("sgbm", 20), row(ms=13)))
    assert "5.50% bad" in fail(*arguments(row("sgbm", 20), row(bad_percent=5.5)))
    assert "no longer runs" in fail(*arguments(Row(case=row().case, problem="Gone.")))
    assert "shares no case" in fail(*arguments(row(), label="Another board"))
