import json

from click.testing import CliRunner

from edgestereo.bench import host


def test_it_reports_both_paths():
    ended = CliRunner().invoke(host.main, "--size 256x128 --rounds 1", catch_exceptions=False)
    figures = json.loads(ended.stdout)["256x128"]
    assert list(figures["cpu"]) == ["estimate_ms", "stream_frame_ms", "depth_m_ms", "points_m_ms"]
    assert list(figures["gpu"]) == ["estimate_ms", "stream_frame_ms"]
