import shutil

import pytest

from edgestereo import PlaceIndex
from tests.retrieval.support import (
    CPU,
    FIELDS,
    files_of,
    query,
    save_pairs,
    stored,
    update,
)
from tests.support import fail, shifted_pair, succeed


def times(index):
    return {name: match.timestamp_s for name, match in stored(index).items()}


def delete(folder, *names):
    for name in names:
        for path in files_of(folder, name):
            path.unlink()


def test_a_moved_folder_keeps_its_entries_with_their_times_and_fields(index, pairs, tmp_path):
    moved = pairs.rename(tmp_path / "moved")
    assert update(index, moved) == {"pairs": 3, "moved": 3}
    assert times(index) == {"moved/0": 100, "moved/1": 110, "moved/2": 500}
    first = query(index, files_of(moved, 2))[0]
    assert (first["right"], first["fields"]["room"]) == (str(moved / "right/2.png"), "yard")
    assert first["distance"] < 1e-3
    assert update(index, moved) == {"pairs": 3, "present": 3}


def test_renamed_files_and_files_moved_to_a_later_folder_are_followed(index, pairs, tmp_path):
    other = save_pairs(tmp_path / "other", "abcd", first_seed=10)
    for old, new in zip(
        files_of(pairs, 1) + files_of(pairs, 2),
        files_of(pairs, 7) + files_of(other, "e"),
        strict=True,
    ):
        old.rename(new)
    assert update(index, pairs, other) == {"pairs": 7, "added": 4, "present": 1, "moved": 2}
    assert [times(index)[name] for name in (f"{pairs.name}/7", "other/e")] == [110, 500]


def test_a_moved_pair_that_is_added_alone_is_followed(index, pairs, tmp_path):
    moved = pairs.rename(tmp_path / "moved")
    with PlaceIndex(index, backend="onnxruntime") as places:
        assert not places.add(*files_of(moved, 1))
        assert len(places) == 3
    assert times(index)["moved/1"] == 110


def test_the_frames_of_a_still_scene_each_keep_their_own_time(tmp_path):
    for name in "012":
        save_pairs(tmp_path / "still", [name])
    (labels := tmp_path / "labels.csv").write_text(FIELDS)
    update(index := tmp_path / "index", tmp_path / "still", "--fields", labels)
    delete(moved := (tmp_path / "still").rename(tmp_path / "moved"), 0)
    assert update(index, moved) == {"pairs": 3, "moved": 2, "missing": 1}
    assert times(index) == {"still/0": 100, "moved/1": 110, "moved/2": 500}


def test_a_copy_is_added_beside_its_original(index, pairs, tmp_path):
    assert update(index, shutil.copytree(pairs, tmp_path / "copy")) == {"pairs": 6, "added": 3}


def test_deleted_files_leave_the_index_unless_they_are_to_be_kept(index, pairs):
    with PlaceIndex(index, backend="onnxruntime") as places:
        places.add(*shifted_pair(seed=5), name=str(pairs / "left/arrays.png"), timestamp_s=7)
    delete(pairs, 1)
    (pairs / "right/2.png").unlink()
    assert update(index, pairs, "--keep-deleted") == {"pairs": 4, "present": 1}
    assert update(index, pairs) == {"pairs": 2, "present": 1, "removed": 2}
    assert sorted(times(index).values()) == [7, 100]


def test_adding_another_folder_removes_nothing(index, pairs, tmp_path):
    delete(pairs, 1)
    assert update(index, save_pairs(tmp_path / "other", "01", 10)) == {"pairs": 5, "added": 2}


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_an_unmounted_drive_keeps_its_entries(index, pairs, tmp_path, leaves_a_mount_point):
    before, away = times(index), pairs.rename(tmp_path / "away")
    if leaves_a_mount_point:
        (pairs / "left").mkdir(parents=True)
    fail("retrieve", "index", pairs, "-o", index)
    # It shares one frame with the first drive, as two that start in the dark do.
    other = save_pairs(save_pairs(tmp_path / "other", "0"), "12", first_seed=10)
    assert update(index, other) == {"pairs": 6, "added": 3, "missing": 3}
    assert str(pairs / "left") in succeed("retrieve", "index", other, "-o", index, *CPU).stderr
    assert before.items() < times(index).items()
    shutil.rmtree(pairs, ignore_errors=True)
    assert update(index, away.rename(pairs)) == {"pairs": 6, "present": 3}


def test_another_drive_at_the_same_path_removes_nothing(index, pairs):
    shutil.rmtree(pairs)
    save_pairs(pairs, "ab", first_seed=10)
    assert update(index, pairs) == {"pairs": 5, "added": 2, "missing": 3}


def test_a_link_to_a_file_that_is_out_of_reach_is_not_a_deleted_file(index, pairs, tmp_path):
    (pairs / "left/1.png").unlink()
    (pairs / "left/1.png").symlink_to(tmp_path / "unmounted/1.png")
    assert update(index, pairs) == {"pairs": 3, "present": 2}
