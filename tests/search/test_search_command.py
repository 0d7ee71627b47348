import csv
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
from optuna.samplers import PartialFixedSampler, RandomSampler

from edgestereo.formats.arrays import Size
from edgestereo.network.architecture_file import ArchitectureFile
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search import space
from edgestereo.training import validation
from edgestereo.training.recipe import load_recipe
from tests.support import (
    ROOT,
    TINY_ARCHITECTURE,
    fail,
    save_labelled_pairs,
    succeed,
    succeed_json,
)

QUICK = "--family", "zero-rt", "--threads", 1, "--inputs", "noise"


@pytest.fixture(autouse=True)
def _small_pictures(monkeypatch):
    monkeypatch.setattr(validation, "_SIZE", Size(64, 64))
    family = space.FAMILIES["zero-rt"]
    small = space.Family(family.choices, family.start, family.describe, Size(64, 64))
    monkeypatch.setitem(space.FAMILIES, "zero-rt", small)


def history(folder):
    with (folder / "history.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_seeded_search_repeats_exactly_in_one_go_or_two(tmp_path, monkeypatch):
    monkeypatch.setattr("edgestereo.search.evolution.POPULATION", 3)
    monkeypatch.setattr("edgestereo.search.evolution.TOURNAMENT", 2)
    for name, seed, trials in [("a", 1, 6), ("b", 1, 2), ("b", 1, 6), ("c", 2, 3)]:
        options = "--seed", seed, "--trials", trials, "--max-params", 400_000
        succeed("search", *QUICK, *options, "-o", tmp_path / name)
    for name in ("history.csv", "best.json"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    rows = history(tmp_path / "a")
    assert rows[1]["spec"] != history(tmp_path / "c")[1]["spec"]
    assert {row["status"] for row in rows} == {"scored", "over budget"}
    assert all((int(row["parameters"]) <= 400_000) == bool(row["expressivity"]) for row in rows)
    (first,) = (row["spec"] for row in rows if row["rank"] == "1")
    winner = load_recipe(tmp_path / "a/best.json").architecture
    assert winner == ArchitectureSpec.model_validate_json(first)
    assert "seed was 1" in fail("search", *QUICK, "--max-params", 400_000, "-o", tmp_path / "a")


def test_auto_goes_on_with_the_back_end_that_a_study_was_timed_on(tmp_path):
    timing = "--objective", "latency", "--size", "64x64", "-o", tmp_path
    succeed("search", *QUICK, *timing, "--trials", 1, "--backend", "torch")
    succeed("search", *QUICK, *timing, "--trials", 2)
    found_by = json.loads((tmp_path / "best.json").read_text())["found_by"]
    assert (found_by["scored"], found_by["settings"]["timing"]["backend"]) == (2, "torch")
    assert "timing was" in fail("search", *QUICK, *timing, "--backend", "native")


def test_latency_takes_the_place_of_parameters(tmp_path):
    timing = "--objective", "latency", "--backend", "torch", "--size", "64x64"
    winner = succeed_json("search", *QUICK, *timing, "--trials", 1, "-o", tmp_path)["winner"]
    total = sum(winner[k] for k in ("expressivity", "progressivity", "trainability", "complexity"))
    assert 2.718282 ** winner["score"] == pytest.approx(total / winner["latency_ms"], rel=1e-4)


def test_the_environment_can_name_the_back_end_to_time(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGESTEREO_BACKEND", "abacus")
    assert "abacus" in fail("search", *QUICK, "--objective", "latency", "-o", tmp_path)


def test_another_device_may_read_a_timed_study_and_not_add_to_it(tmp_path, monkeypatch):
    timing = "--objective", "latency", "--backend", "torch", "--size", "64x64"
    arguments = "search", *QUICK, *timing, "-o", tmp_path, "--trials"
    first = succeed_json(*arguments, 1)
    monkeypatch.setattr("edgestereo.search.latency._device", lambda _: "another board")
    assert succeed_json(*arguments, 1) == first
    assert "this is another board" in fail(*arguments, 2)


@pytest.mark.parametrize(
    "budget", [("--max-params", 99), ("--max-latency-ms", 1e-4, "--backend", "torch")]
)
def test_a_budget_that_nothing_meets_is_named(tmp_path, monkeypatch, budget):
    monkeypatch.setattr("edgestereo.search.study._MAX_REFUSALS_IN_A_ROW", 2)
    assert "over the budget" in fail("search", *QUICK, *budget, "--size", "64x64", "-o", tmp_path)


@pytest.mark.slow
def test_verifying_picks_by_error_and_includes_the_starting_network(tmp_path):
    save_labelled_pairs(tmp_path / "pairs", count=1)
    options = "--inputs", tmp_path / "pairs", "--trials", 4, "--verify", 1, "--verify-spread", 1
    arguments = "search", *QUICK, *options, "--verify-steps", 1, "-o", tmp_path
    report = succeed_json(*arguments)
    trained = {row["trial"]: float(row["bad_percent"]) for row in history(tmp_path) if row["steps"]}
    assert {"0", str(report["best_by_rank"]["trial"])} <= trained.keys()
    assert str(report["winner"]["trial"]) == min(trained, key=trained.get)
    assert "Verifying" not in succeed(*arguments).stderr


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


def tiny_architecture(folder):
    tiny = ArchitectureFile(architecture=ArchitectureSpec.model_validate(TINY_ARCHITECTURE))
    (folder / "tiny.json").write_bytes(tiny.encode())
    return folder / "tiny.json"


@pytest.mark.filterwarnings("ignore:PartialFixedSampler")
def test_tuning_makes_every_trial_asked_for_though_tpe_repeats_itself(tmp_path, monkeypatch):
    first_only = {"training0": 1, "in_use0": 1}
    monkeypatch.setattr(
        "edgestereo.search.iterations.TPESampler",
        lambda **_: PartialFixedSampler(first_only, RandomSampler(0)),
    )
    options = "--steps", 1, "--size", "64x64", "--backend", "torch", "--threads", 1, "--trials", 3
    report = succeed_json("tune-iters", tiny_architecture(tmp_path), *options, "-o", tmp_path / "t")
    assert len(report["trials"]) == 3


@pytest.mark.slow
def test_tuning_gives_counts_that_train_takes(tmp_path):
    save_labelled_pairs(tmp_path / "pairs", count=1)
    options = "--steps", 1, "--size", "64x64", "--backend", "onnxruntime", "--threads", 1
    arguments = "tune-iters", tiny_architecture(tmp_path), *options, "--data", tmp_path / "pairs"
    report = succeed_json(*arguments, "--trials", 9, "-o", tmp_path / "tuned")
    tried = [(*each["training"], *each["in_use"]) for each in report["trials"]]
    assert sorted(tried) == [(1, 1), (1, 2), (2, 1), (2, 2)]
    best = tmp_path / "tuned/best.json"
    assert json.loads(best.read_text())["found_by"]["trials"] == 4
    succeed("train", best, "--steps", 1, "--threads", 1, "-o", tmp_path / "run")
    network, (stage,) = load_checkpoint(tmp_path / "run/model.safetensors")
    assert network.spec.stage_iterations() == report["winner"]["in_use"]
    assert stage.recipe["iterations"] == report["winner"]["training"]
    assert "fastest counts" in fail(*arguments, "--max-latency-ms", 1e-5, "-o", tmp_path / "tuned")
