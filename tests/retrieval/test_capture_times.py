import PIL.Image
import pytest

from edgestereo import InputError, PlaceIndex
from edgestereo.formats.images import encode_png
from edgestereo.formats.recording import Recording, RecordingCard
from edgestereo.retrieval.capture_times import capture_time_s
from tests.retrieval.support import (
    CPU,
    TINY_MODEL,
    files_of,
    query,
    save_pairs,
    stored,
    update,
)
from tests.support import fail, shifted_pair, succeed


def test_a_copied_drive_has_no_times_and_is_never_excluded(pairs, tmp_path):
    update(index := tmp_path / "index", pairs)
    assert [match.timestamp_s for match in stored(index).values()] == [None] * 3
    arguments = "retrieve", "query", *files_of(pairs, 0), "--index", index, *CPU
    assert "unknown" in succeed(*arguments).stdout
    assert "no capture time" in fail(*arguments, "--exclude-within-s", 60)
    options = "--exclude-within-s", 60, "--timestamp-s", (pairs / "left/0.png").stat().st_mtime
    assert len(query(index, files_of(pairs, 0), *options)) == 3
    assert "cannot be excluded" in succeed(*arguments, *options).stderr


def test_arrays_have_only_the_time_that_they_are_given(tmp_path):
    with PlaceIndex(tmp_path, TINY_MODEL, backend="onnxruntime") as places:
        places.add(*shifted_pair(), name="untimed")
        places.add(*shifted_pair(seed=1), name="timed", timestamp_s=0)
        (found,) = places.query(*shifted_pair(), exclude_within_s=1, timestamp_s=0)
        assert (found.left, found.timestamp_s) == ("untimed", None)
        with pytest.raises(InputError, match="no capture time"):
            places.query(*shifted_pair(), exclude_within_s=1)
        with pytest.raises(InputError, match="too large for seconds"):
            places.add(*shifted_pair(), name="ms", timestamp_s=1766745600250)
        with pytest.raises(InputError, match="too large for seconds"):
            places.query(*shifted_pair(), exclude_within_s=1, timestamp_s=1766745600250)


def test_times_in_names_exclude_only_the_frames_just_before(tmp_path):
    names = "1305031102.175304", "1305031103175", "2011-05-10T12:40:00Z"
    update(index := tmp_path / "index", save_pairs(tmp_path / "drive", names))
    expected_s = [1305031102.175304, 1305031103.175, 1305031200]
    assert sorted(match.timestamp_s for match in stored(index).values()) == expected_s
    later = save_pairs(tmp_path / "later", ["1305031104000000000"])
    found = query(index, files_of(later, "1305031104000000000"), "--exclude-within-s", 10)
    assert [each["timestamp_s"] for each in found] == [1305031200]


def test_a_counter_after_a_start_time_is_not_milliseconds(tmp_path):
    names = [f"20240501_123045_00{number}" for number in range(3)]
    update(index := tmp_path / "index", drive := save_pairs(tmp_path / "drive", names))
    assert [match.timestamp_s for match in stored(index).values()] == [None] * 3
    options = "--index", index, "--exclude-within-s", 10
    assert "no capture time" in fail("retrieve", "query", *files_of(drive, names[0]), *options)


def test_a_recording_gives_its_times_and_labels_override_them(tmp_path):
    recording = Recording(folder := tmp_path / "recording")
    recording.describe(RecordingCard(content="pairs", size=(192, 96)))
    for seed in range(2):
        left, right = map(encode_png, shifted_pair(seed=seed))
        recording.add((seed + 1) * 1_500_000_000, {"left": left, "right": right})
        assert capture_time_s(folder / f"left/00000{seed}.png") == (seed + 1) * 1.5
    recording.close()
    (labels := tmp_path / "labels.csv").write_text("name,timestamp_s\n1,77\n")
    update(index := tmp_path / "index", folder, "--fields", labels)
    assert update(index, folder) == {"pairs": 2, "present": 2}
    assert sorted(match.timestamp_s for match in stored(index).values()) == [1.5, 77]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    ("tags", "expected_s"),
    [
        ({0x9003: "2024:05:01 14:30:45", 0x9291: "25", 0x9011: "+02:00"}, 1714566645.25),
        ({0x9003: "2024:05:01 07:30:45", 0x9011: "-05:00"}, 1714566645),
        ({0x9003: "0000:00:00 00:00:00"}, None),
        ({}, None),
    ],
)
def test_exif_gives_the_time_of_capture_and_not_of_an_edit(tmp_path, suffix, tags, expected_s):
    exif = PIL.Image.Exif()
    exif[0x0132] = "2025:01:01 00:00:00"
    exif.get_ifd(0x8769).update(tags)
    PIL.Image.fromarray(shifted_pair()[0]).save(path := tmp_path / f"0001.{suffix}", exif=exif)
    assert capture_time_s(path) == expected_s
