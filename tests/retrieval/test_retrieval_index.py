import os
import re
import shutil
import signal

import numpy as np
import pytest

from edgestereo import InputError, ModelError, PlaceIndex
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.formats.images import read_image
from edgestereo.formats.pairs import find_pairs
from edgestereo.models.onnx_file import encode_onnx, read_onnx
from edgestereo.retrieval import store
from edgestereo.retrieval.descriptors import distances
from edgestereo.retrieval.labels import Labels
from tests.live_support import running, wait_for
from tests.support import fail, run_python, save, shifted_pair, succeed, succeed_json

CPU = "--backend", "onnxruntime"
FIELDS = "name,timestamp_s,x_m,room\n0,100,1.5,hall\n1,110,2.5,\"lab, 'east'\"\n2,500,3.5,yard\n"


def save_pairs(folder, names):
    for seed, name in enumerate(names):
        for side, view in zip(("left", "right"), shifted_pair(seed=seed), strict=True):
            save(folder / f"{side}/{name}.png", view)
    return folder


def files_of(folder, name):
    return [folder / f"{side}/{name}.png" for side in ("left", "right")]


@pytest.fixture
def pairs(tmp_path):
    return save_pairs(tmp_path / "it's; pairs", "012")


@pytest.fixture
def index(pairs, retrieval_onnx, tmp_path):
    (tmp_path / "poses.csv").write_text(FIELDS)
    options = "--model", retrieval_onnx, "--fields", tmp_path / "poses.csv", *CPU
    assert (
        succeed_json("retrieve", "index", pairs, "-o", tmp_path / "index", *options)["added"] == 3
    )
    return tmp_path / "index"


def query(index, files, *options):
    return succeed_json("retrieve", "query", *files, "--index", index, *CPU, *options)["matches"]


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


def test_adding_again_skips_what_is_there_and_names_what_is_unreadable(index, pairs):
    save_pairs(pairs, "01234")
    save(pairs / "right/2.png", shifted_pair(seed=9)[1])
    (pairs / "left/3.png").write_bytes(b"cut")
    save(pairs / "left/5.png", shifted_pair()[0])
    report = succeed_json("retrieve", "index", pairs / "../it's; pairs", "-o", index, *CPU)
    assert (report["added"], report["present"], report["pairs"]) == (2, 2, 4)
    assert re.findall(r"left/(\d)", str(report["skipped"])) == ["5", "3"]
    unchanged, changed = (query(index, files_of(pairs, name))[0] for name in (0, 2))
    assert unchanged["fields"]["room"] == "hall"
    assert (changed["fields"]["room"], changed["timestamp_s"]) == ("yard", 500)


def test_a_folder_with_no_pairs_leaves_no_index(retrieval_onnx, tmp_path):
    (tmp_path / "empty").mkdir()
    fail("retrieve", "index", tmp_path / "empty", "-o", tmp_path / "new", "--model", retrieval_onnx)
    assert not (tmp_path / "new").exists()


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


def test_an_index_refuses_another_models_vectors(index, retrieval_onnx, pairs, tmp_path):
    graph, card = read_onnx(retrieval_onnx)
    other = card.model_copy(update={"source_sha256": "other"})
    (tmp_path / "other.onnx").write_bytes(encode_onnx(graph, other))
    with pytest.raises(ModelError, match="cannot be compared"):
        PlaceIndex(index, tmp_path / "other.onnx")
    assert "is no index" in fail(
        "retrieve", "query", *files_of(pairs, 0), "--index", tmp_path / "no"
    )
    assert "other files" in fail("retrieve", "index", pairs, "-o", pairs, "--model", retrieval_onnx)


def test_arrays_from_python(retrieval_onnx, tmp_path):
    name = os.fsdecode(b"d\xf6ck")
    with PlaceIndex(tmp_path, retrieval_onnx, backend="onnxruntime") as places:
        fields = {"pose": np.eye(2), "n": 3}
        assert places.add(*shifted_pair(), name=name, timestamp_s=5, fields=fields)
        assert not places.add(*shifted_pair(), name=name)
        (found,) = places.query(*(view.astype(np.uint16) << 8 for view in shifted_pair()))
        assert (found.left, found.timestamp_s, found.distance < 1e-3) == (name, 5, True)
        assert found.fields == {"pose": [[1, 0], [0, 1]], "n": 3}
        for wrong in (
            {},
            {"name": "a", "timestamp_s": np.nan},
            {"name": "a", "fields": {"a": print}},
        ):
            with pytest.raises(InputError):
                places.add(*shifted_pair(), **wrong)
        assert (places.remove(name), len(places)) == (1, 0)


def test_a_copy_of_an_index_answers_with_no_torch_and_no_network(index, pairs, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, huggingface_hub=None)\n"
        "from edgestereo import PlaceIndex\n"
        "print(PlaceIndex(sys.argv[1]).query(*sys.argv[2:])[0].timestamp_s)"
    )
    ended = run_python(code, shutil.move(index, tmp_path / "moved"), *files_of(pairs, 2))
    assert ended.stdout == "500.0\n", ended.stderr


def test_the_tensorrt_back_end_describes_too(index, pairs, device):
    with PlaceIndex(index, backend="tensorrt") as places:
        assert places.query(*files_of(pairs, 2))[0].timestamp_s == 500


@pytest.mark.slow
def test_a_kill_loses_nothing_that_was_reported_as_added(retrieval_onnx, tmp_path):
    folder, log = save_pairs(tmp_path / "pairs", map(str, range(700))), tmp_path / "log"
    arguments = (
        "retrieve",
        "index",
        folder,
        "-o",
        tmp_path / "index",
        "--model",
        retrieval_onnx,
        *CPU,
    )
    with running(*arguments, log=log) as process:
        reported = int(wait_for(lambda: re.search(r"Added (\d+) pair", log.read_text()))[1])
        process.send_signal(signal.SIGKILL)
    report = succeed_json(*arguments)
    assert reported <= report["present"] < report["pairs"] == 700


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,\r\n",
        lambda text: text.replace("timestamp_s", "Timestamp (s)").replace("110", "1.10E+02"),
        lambda text: "Poses of May\n\n" + text.replace("name", " Name"),
        lambda text: text.replace(", '", "@").replace(",", ";").replace("@", ", '"),
        lambda text: text.replace("\n1,", "\n001,").replace("\n2,", "\n2.png, "),
    ],
)
def test_a_fields_file_as_people_save_it(pairs, tmp_path, saved):
    def read(text):
        (tmp_path / "f.csv").write_bytes(text.encode())
        return list(map(Labels(pairs, find_pairs(pairs), tmp_path / "f.csv").of, find_pairs(pairs)))

    assert read(saved(FIELDS)) == read(FIELDS)
    wrong = {
        FIELDS.replace("110", "1:50"): "line 3",
        FIELDS + "2,7": "line 5",
        FIELDS + "3,1.77E+09": "rounded",
        "a,b\n": "no column",
    }
    for text, message in wrong.items():
        with pytest.raises(InputError, match=message):
            read(text)


def test_a_large_index_shortlists_and_then_ranks_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "APPROXIMATE_FROM", 1000)
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(20, 64)).repeat(110, 0) + rng.normal(0, 0.3, (2200, 64))).astype(
        "f4"
    )
    stored = store.Store(tmp_path, 64, 2, create=True)
    for rows in (range(1100), range(1100, 2100), range(2100, 2200)):
        stored.put([store.Entry(str(n), "", "", n, "{}", b"") for n in rows], vectors[rows])
        if rows.stop < 2200:
            stored.tidy()
    assert sorted(each.name for each in stored._table.list_indices()) == ["keys", "vectors_1"]
    for query_row in (5, 1500, 2150):
        exact = distances(vectors[[query_row]], vectors, 2)[0]
        found = stored.nearest(vectors[query_row], 10)
        assert [int(entry.left) for _, entry in found] == exact.argsort()[:10].tolist()
        assert [distance for distance, _ in found] == pytest.approx(np.sort(exact)[:10], abs=1e-4)
    assert {entry.timestamp_s for _, entry in stored.nearest(vectors[0], 5, (-1, 2197))} == {
        2198,
        2199,
    }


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
            assert [each.left for each in places.query(*files[name], k=2)] == [name, partner]
    # The name stands for the index's own copy, whatever a later release would make of it.
    monkeypatch.delattr("edgestereo.models.loading.pretrained_model")
    with PlaceIndex(tmp_path, places.card.name, backend="onnxruntime") as places:
        assert len(places) == len(files)
