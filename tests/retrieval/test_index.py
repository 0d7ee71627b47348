import os
import shutil

import numpy as np
import pytest

from edgestereo import InputError, PlaceIndex
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.formats.images import read_image
from edgestereo.formats.pairs import find_pairs
from tests.retrieval.support import (
    CPU,
    TINY_MODEL,
    files_of,
    query,
)
from tests.support import fail, shifted_pair, succeed, succeed_json


def test_a_sheet_replaces_an_earlier_one_but_no_indexed_view(index, pairs, tmp_path):
    command = "retrieve", "query", *files_of(pairs, 1), "--index", index, *CPU, "--sheet"
    for view in files_of(pairs, 0):
        before = view.read_bytes()
        assert "indexed pair" in fail(*command, view)
        assert view.read_bytes() == before
    for _ in range(2):
        succeed(*command, tmp_path / "sheet.png")


def test_a_query_finds_the_pair_with_its_time_and_fields(index, pairs, tmp_path):
    first, second = query(
        index, files := files_of(pairs, 1), "-k", 2, "--sheet", tmp_path / "s.png"
    )
    assert [first["left"], first["right"]] == list(map(str, files))
    assert (first["timestamp_s"], first["fields"]) == (110, {"x_m": "2.5", "room": "lab, 'east'"})
    assert first["distance"] < 1e-3 * second["distance"]
    assert read_image(tmp_path / "s.png").shape[1] > 3 * 256
    assert "hall" in succeed("retrieve", "query", *files, "--index", index, *CPU).stdout


def test_the_answer_can_be_nowhere_and_leave_out_the_frames_just_before(index, pairs):
    files = files_of(pairs, 1)
    assert [each["timestamp_s"] for each in query(index, files, "--exclude-within-s", 10)] == [500]
    assert len(query(index, files, "--exclude-within-s", 10, "--timestamp-s", 505)) == 2
    assert query(index, files, "--exclude-within-s", 1, "--max-distance", 1e-3) == []


def test_pairs_are_removed_by_file_or_folder_even_once_the_files_are_gone(index, pairs, tmp_path):
    kept = shutil.copytree(pairs, tmp_path / "kept")
    shutil.rmtree(pairs)
    names = pairs / "left/1.png", pairs / "lef", pairs / "left/2"
    result = succeed("retrieve", "remove", *names, "--index", index)
    assert "Removed 1 pair." in result.stdout
    assert "nothing called" in result.stderr
    assert [each["timestamp_s"] for each in query(index, files_of(kept, 1))] in (
        [100, 500],
        [500, 100],
    )
    assert "none of those" in fail("retrieve", "remove", "x' OR '1'='1", "--index", index)
    assert succeed_json("retrieve", "remove", pairs, "--index", index) == {"removed": 2, "pairs": 0}
    assert query(index, files_of(kept, 1)) == []


def test_arrays_from_python(tmp_path):
    name = os.fsdecode(b"d\xf6ck")
    with PlaceIndex(tmp_path, TINY_MODEL, backend="onnxruntime") as places:
        fields = {"pose": np.eye(2), "n": 3}
        assert places.add(*shifted_pair(), name=name, timestamp_s=5, fields=fields)
        assert not places.add(*shifted_pair(), name=name)
        (found,) = places.query(*(view.astype(np.uint16) << 8 for view in shifted_pair()))
        assert (found.left, found.timestamp_s, found.distance < 1e-3) == (name, 5, True)
        assert found.fields == {"pose": [[1, 0], [0, 1]], "n": 3}
        for message, wrong in {
            "need a name": {},
            "timestamp is nan": {"name": "a", "timestamp_s": np.nan},
            "fields must be": {"name": "a", "fields": {"a": print}},
        }.items():
            with pytest.raises(InputError, match=message):
                places.add(*shifted_pair(), **wrong)
        assert (places.remove(name), len(places)) == (1, 0)


def test_the_tensorrt_back_end_extracts_descriptors(retrieval_onnx, pairs, device, tmp_path):
    with PlaceIndex(tmp_path / "index", retrieval_onnx, backend="onnxruntime") as places:
        places.add_folder(pairs)
    with PlaceIndex(tmp_path / "index", backend="tensorrt") as places:
        assert places.query(*files_of(pairs, 2))[0].left == str(files_of(pairs, 2)[0])


@pytest.mark.slow
def test_the_default_model_finds_each_partner_first_untrained(
    data, imagenet, tmp_path, monkeypatch
):
    sets = [each for each in find_benchmarks(data) if each.protocol.name != "KITTI 2012"]
    files = {scene.name: (scene.left, scene.right) for each in sets for scene in each.scenes}
    partners = [("Motorcycle", "MotorcycleE")]
    for sequence in ("highway", "euroc_unrectified"):
        frames = find_pairs(data / "sequences" / sequence)
        files |= {f"{sequence}{n}": (frames[n].left, frames[n].right) for n in (0, 9)}
        partners.append((f"{sequence}0", f"{sequence}9"))
    with PlaceIndex(tmp_path, backend="onnxruntime") as places:
        for name, pair in files.items():
            places.add(*pair, name=name)
        for name, partner in [*partners, *(each[::-1] for each in partners)]:
            found = [(each.left, each.same_place) for each in places.query(*files[name], k=3)]
            assert found[:2] == [(name, True), (partner, True)]
            assert not found[2][1]
    # The name stands for the index's own copy, whatever a later release would make of it.
    monkeypatch.delattr("edgestereo.models.loading.pretrained_model")
    with PlaceIndex(tmp_path, places.card.name, backend="onnxruntime") as places:
        assert len(places) == len(files)
