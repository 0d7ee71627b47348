"""An index that release 0.1.0 wrote, of the pairs `wall(0)` to `wall(8)`, in this order.

| Under /tmp/drives | Pairs | Times |
|---|---|---|
| labelled | 2 | 100 and 110 s, from a labels file that also names a room |
| fast-copy | 3 | The files' modification times, 1 ms apart |
| slow-copy | 2 | The files' modification times, 1 s apart |
| milliseconds | 1 | From a labels file whose `timestamp_s` held milliseconds |
| Arrays named dock-17 | 1 | 500 s, with a pose |
"""

import json
import os
import shutil

import lancedb
import numpy as np
import pytest

from edgestereo import InputError, PlaceIndex
from edgestereo.retrieval.store import _key
from tests.retrieval.support import INDEX_OF_0_1_0, files_of, stored
from tests.support import files_under, save, shifted_pair

FOLDERS = {"labelled": 2, "fast-copy": 3, "slow-copy": 2, "milliseconds": 1}
NAMES = [
    f"/tmp/drives/{name}/left/{n}.png" for name, count in FOLDERS.items() for n in range(count)
]
NAMES.append("dock-17")
COPIED_NS = 1766745600_123456789


def wall(seed):
    return shifted_pair(width=320, height=160, seed=seed)


@pytest.fixture
def places(tmp_path):
    folder = shutil.copytree(INDEX_OF_0_1_0, tmp_path / "index")
    with PlaceIndex(folder, create=False, backend="onnxruntime") as opened:
        yield opened


def test_it_opens_whole_and_answers_as_it_did(places):
    assert [places.query(*wall(seed), k=1)[0].left for seed in range(len(places))] == NAMES
    found = {each.left: each for each in places.query(*wall(0), k=20)}
    first, second, dock = (found[NAMES[n]] for n in (0, 1, 8))
    assert first.right == "/tmp/drives/labelled/right/0.png"
    assert [first.distance, second.distance, dock.distance] == pytest.approx(
        [0, 4.7141, 4.8126], abs=2e-3
    )
    assert (first.timestamp_s, first.fields) == (100, {"room": "hall"})
    assert (dock.timestamp_s, dock.fields) == (500, {"pose": [1.5, 0.2, 90]})
    later = places.query(*wall(0), k=20, exclude_within_s=10, timestamp_s=105)
    assert {each.left for each in later} == {*NAMES[2:]}


def test_it_can_be_added_to(places):
    assert not places.add(*wall(8), name="dock-17")
    assert places.add(*wall(9), name="new", timestamp_s=600, fields={"pose": np.zeros(2)})
    places.close()
    with PlaceIndex(places.folder, backend="onnxruntime") as again:
        found = [again.query(*wall(seed), k=1)[0] for seed in range(len(again))]
    assert [each.left for each in found] == [*NAMES, "new"]
    assert [each.timestamp_s for each in (*found[:2], *found[8:])] == [100, 110, 500, 600]


def restore(name, folder, *, same_times=True):
    """Write one folder's files again, with the modification times that were indexed or new ones."""
    seeds = [seed for seed, each in enumerate(NAMES) if f"/{name}/" in each]
    for number, seed in enumerate(seeds):
        for path, view in zip(files_of(folder, number), wall(seed), strict=True):
            save(path, view)
            if same_times:
                os.utime(path, ns=(0, COPIED_NS + number * 10**9))
    return folder


def relocate(places, name, folder):
    """Change stored paths behind the product's back, as if 0.1.0 had indexed `folder`."""
    table = lancedb.connect(places.folder).open_table("pairs")
    for number in range(FOLDERS[name]):
        left, right = files_of(folder, number)
        values = {"key": _key(str(left)), "left": bytes(left), "right": bytes(right)}
        table.update(f"key = '{_key(f'/tmp/drives/{name}/left/{number}.png')}'", values)


def times(places, name):
    found = sorted(stored(places.folder).items())
    return [match.timestamp_s for key, match in found if key.startswith(name)]


def test_its_small_thumbnails_give_verdicts(places):
    for seed in (0, 8):
        revisit = [view[10:, 25:] // 2 for view in wall(seed)]
        assert [m.left for m in places.query(*revisit, k=20) if m.same_place] == [NAMES[seed]]
    assert not any(match.same_place for match in places.query(*wall(20), k=20))


def test_a_query_changes_no_file_and_the_first_write_upgrades_the_format(places):
    def version():
        return json.loads((places.folder / "index.json").read_text())["format_version"]

    places.query(*wall(0), exclude_within_s=1, timestamp_s=0)
    assert (files_under(places.folder), version()) == (files_under(INDEX_OF_0_1_0), 1)
    places.add(*wall(9), name="new")
    assert version() == 2


@pytest.mark.parametrize("upgraded", [False, True])
def test_times_that_cannot_be_capture_times_are_unknown(places, upgraded):
    if upgraded:
        places.add(*wall(9), name="new", timestamp_s=COPIED_NS / 1e9)
    assert times(places, "fast-copy") + times(places, "milliseconds") == [None] * 4
    # With its files gone, nothing shows that these are not capture times.
    assert times(places, "slow-copy") == pytest.approx([1766745600.123, 1766745601.123], abs=1e-3)
    found = places.query(*wall(0), k=20, exclude_within_s=60, timestamp_s=COPIED_NS / 1e9)
    assert {each.left for each in found} == {*NAMES} - {*NAMES[5:7]}


@pytest.mark.parametrize("same_times", [True, False])
def test_a_copy_time_is_not_taken_for_the_querys_time(places, tmp_path, same_times):
    folder = restore("slow-copy", tmp_path / "drive", same_times=same_times)
    relocate(places, "slow-copy", folder)
    assert (times(places, "drive") == [None, None]) == same_times
    for _ in range(2):
        with pytest.raises(InputError, match="no capture time"):
            places.query(*files_of(folder, 0), exclude_within_s=60)
        report = places.add_folder(folder)
        assert (report.present, report.added) == (2, 0)


def test_a_labelled_time_is_still_the_querys_time(places, tmp_path):
    relocate(places, "labelled", folder := restore("labelled", tmp_path / "drive"))
    found = places.query(*files_of(folder, 0), k=20, exclude_within_s=10)
    assert {each.left for each in found} == {*NAMES[2:]}


def test_its_moved_folders_keep_their_labels_and_get_real_times(places, tmp_path):
    folders = [restore(name, tmp_path / f"new-{name}") for name in ("labelled", "slow-copy")]
    for path in files_of(folders[1], 1):
        path.rename(path.with_stem("1403715273262142976"))
    assert (places.add_folder(*folders).moved, len(places)) == (4, 9)
    assert times(places, "new-") == [100, 110, None, 1403715273.262142976]
    assert stored(places.folder)["new-labelled/1"].fields == {"room": "lab"}
