import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
import sqlalchemy

from tests.search.support import QUICK, history
from tests.support import (
    ROOT,
    fail,
    succeed,
    succeed_json,
)


def test_auto_goes_on_with_the_back_end_that_a_study_was_timed_on(tmp_path):
    timing = "--objective", "latency", "--size", "64x64", "-o", tmp_path
    succeed("search", *QUICK, *timing, "--trials", 1, "--backend", "torch")
    succeed("search", *QUICK, *timing, "--trials", 2)
    found_by = json.loads((tmp_path / "best.json").read_text())["found_by"]
    assert (found_by["scored"], found_by["settings"]["timing"]["backend"]) == (2, "torch")
    assert "timing was" in fail("search", *QUICK, *timing, "--backend", "native")


def test_another_device_may_read_a_timed_study_and_not_add_to_it(tmp_path, monkeypatch):
    timing = "--objective", "latency", "--backend", "torch", "--size", "64x64"
    arguments = "search", *QUICK, *timing, "-o", tmp_path, "--trials"
    first = succeed_json(*arguments, 1)
    monkeypatch.setattr("edgestereo.search.latency._device", lambda _: "another board")
    assert succeed_json(*arguments, 1) == first
    assert "this is another board" in fail(*arguments, 2)


def test_a_wrong_storage_is_named_without_its_password(tmp_path):
    for url in ("nonsense://me:secret@127.0.0.1/x", "me:secret"):
        assert "secret" not in fail("search", *QUICK, "--storage", url, "-o", tmp_path)
    (tmp_path / "study.db").write_text("not a database, but long enough to be read as one" * 9)
    assert "Cannot use the study" in fail("search", *QUICK, "-o", tmp_path)


@pytest.fixture
def postgresql_url():
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))):
        pytest.skip("PostgreSQL is not installed")
    # The server refuses to run as root, and pytest's folders are closed to other users.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [found[-1], "--pgdata", f"{folder}/data", "--silent", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        control("init", "-o", "--username=searcher --auth=trust --no-sync --encoding=UTF8")
        control("start", "--log", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses=")
        yield f"postgresql://searcher@/postgres?host={folder}"
        control("stop", "--mode", "immediate")


def ended_trials(url):
    query = sqlalchemy.text("select count(*) from trials where state = 'COMPLETE'")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with suppress(sqlalchemy.exc.DatabaseError), engine.connect() as connection:
        return connection.scalar(query)
    return 0


@pytest.mark.slow
@pytest.mark.parametrize("server", [False, True])
def test_two_workers_share_a_study_that_outlives_a_kill(tmp_path, request, server):
    url = request.getfixturevalue("postgresql_url") if server else f"sqlite:///{tmp_path}/shared.db"

    def worker(name):
        options = [*QUICK, "--trials", 12, "--storage", url]
        command = [sys.executable, "-m", "edgestereo", "search", *options, "-o", tmp_path / name]
        return subprocess.Popen(list(map(str, command)), cwd=ROOT)

    with worker("a") as killed:
        while ended_trials(url) < 2 and killed.poll() is None:
            time.sleep(0.05)
        killed.send_signal(signal.SIGKILL)
    assert 2 <= ended_trials(url) < 12
    assert [each.wait() for each in [worker("a"), worker("b")]] == [0, 0]
    rows = max(history(tmp_path / "a"), history(tmp_path / "b"), key=len)
    assert sum(row["status"] == "scored" for row in rows) in (12, 13)
    assert len({row["spec"] for row in rows}) == len(rows)
