"""An index that release 0.1.0 wrote, of the pairs `wall(0)` to `wall(8)`, in this order.

| Under /tmp/drives | Pairs | Times |
|---|---|---|
| labelled | 2 | 100 and 110 s, from a labels file that also names a room |
| fast-copy | 3 | The files' modification times, 1 ms apart |
| slow-copy | 2 | The files' modification times, 1 s apart |
| milliseconds | 1 | From a labels file whose `timestamp_s` held milliseconds |
| Arrays named dock-17 | 1 | 500 s, with a pose |
"""

import shutil

import numpy as np
import pytest

from edgestereo import PlaceIndex
from tests.retrieval.support import INDEX_OF_0_1_0
from tests.support import shifted_pair

FOLDERS = {"labelled": 2, "fast-copy": 3, "slow-copy": 2, "milliseconds": 1}
NAMES = [
    f"/tmp/drives/{name}/left/{n}.png" for name, count in FOLDERS.items() for n in range(count)
]
NAMES.append("dock-17")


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
