"""The source and the sink that docs/architecture.md shows, registered as it says."""

import re

import numpy as np
import pytest

from tests.live_support import QUICK, RIG, wall_frames
from tests.support import ROOT, run_python


def test_the_documented_source_and_sink_work_in_live(tmp_path):
    text = (ROOT / "docs/architecture.md").read_text()
    source, sink, registration = re.findall(r"(?s)```python\n(.*?)```", text)
    code = f"""
import sys
from edgestereo.cli import main, sinks
from edgestereo.runtime.sources import registry
exec({source!r})
registry.SOURCES.insert(0, NpySource)
exec({sink + registration!r}, vars(sinks))
main.main(sys.argv[1:])
"""
    np.save(tmp_path / "drive.npy", wall_frames(3))
    options = *QUICK, *RIG, "--nearest", tmp_path / "nearest.txt"
    ended = run_python(code, "live", tmp_path / "drive.npy", *options)
    assert ended.returncode == 0, ended.stderr
    timestamps_ns, nearest_m = np.loadtxt(tmp_path / "nearest.txt").T
    assert timestamps_ns == pytest.approx([0, 1e9 / 30, 2e9 / 30])
    assert nearest_m == pytest.approx([5] * 3, rel=0.15)
