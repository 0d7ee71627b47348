import time

import pytest

from edgestereo.formats.timestamps import timestamp_ns_from_name

MAY_DAY_NS = 1_714_566_645 * 10**9  # 2024-05-01 12:30:45 UTC


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("name", "expected_ns"),
    [
        ("1403715273262142976", 1403715273262142976),
        ("1403715273262142", 1403715273262142000),
        ("1403715273262", 1403715273262000000),
        ("1403715273", 1403715273000000000),
        ("1305031102.175304", 1305031102175304000),
        ("1305031102175.30400085449219", 1305031102175304000),
        ("1403715273_062142976", 1403715273062142976),
        ("frame1403715273262_cam0", 1403715273262000000),
        ("000123_1305031102.5", 1305031102500000000),
        ("2024-05-01T12:30:45Z", MAY_DAY_NS),
        ("2024-05-01T07:30:45.25-05:00", MAY_DAY_NS + 250_000_000),
        ("20240501T133045+0100", MAY_DAY_NS),
        ("2024-05-01_14-30-45-000250", MAY_DAY_NS + 250_000),
        ("IMG_20240501_143045_250", MAY_DAY_NS + 250_000_000),
        ("20240501143045250", MAY_DAY_NS + 250_000_000),
        ("2024.05.01 14.30.45", MAY_DAY_NS),
    ],
)
def test_a_time_in_a_name_is_read_to_the_nanosecond(two_hours_east, name, expected_ns):
    assert timestamp_ns_from_name(name) == expected_ns


@pytest.mark.parametrize(
    "name",
    [
        "",
        "pair",
        "000123",
        "0000000123",
        "000042_10",
        "20240501",
        "14037152732",
        "2011_09_26_drive_0001",
        "2024-13-01T12:30:45",
        "20240501_123045_frame0007",
        "1403715273_0007",
        "9f3a1403715273c4",
    ],
)
def test_a_counter_or_a_recordings_start_is_no_capture_time(name):
    assert timestamp_ns_from_name(name) is None
