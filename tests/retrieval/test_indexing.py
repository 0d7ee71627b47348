import re
import signal

import pytest

from tests.live_support import running, wait_for
from tests.retrieval.support import (
    CPU,
    TINY_MODEL,
    files_of,
    query,
    save_pairs,
)
from tests.support import fail, save, shifted_pair, succeed_json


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


def test_a_folder_with_no_pairs_leaves_no_index(tmp_path):
    (tmp_path / "empty").mkdir()
    options = "-o", tmp_path / "new", "--model", TINY_MODEL
    assert "holds no pairs" in fail("retrieve", "index", tmp_path / "empty", *options)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_a_kill_loses_nothing_that_was_reported_as_added(tmp_path):
    folder, log = save_pairs(tmp_path / "pairs", map(str, range(700))), tmp_path / "log"
    arguments = "retrieve", "index", folder, "-o", tmp_path / "index", "--model", TINY_MODEL, *CPU
    with running(*arguments, log=log) as process:
        reported = int(wait_for(lambda: re.search(r"Added (\d+) pair", log.read_text()))[1])
        process.send_signal(signal.SIGKILL)
    report = succeed_json(*arguments)
    assert reported <= report["present"] < report["pairs"] == 700
