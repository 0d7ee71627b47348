import pytest

from edgestereo.network.spec import ArchitectureSpec
from edgestereo.training.recipe import load_recipe
from tests.search.support import QUICK, history
from tests.support import (
    fail,
    succeed,
    succeed_json,
)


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


def test_latency_takes_the_place_of_parameters(tmp_path):
    timing = "--objective", "latency", "--backend", "torch", "--size", "64x64"
    winner = succeed_json("search", *QUICK, *timing, "--trials", 1, "-o", tmp_path)["winner"]
    total = sum(winner[k] for k in ("expressivity", "progressivity", "trainability", "complexity"))
    assert 2.718282 ** winner["score"] == pytest.approx(total / winner["latency_ms"], rel=1e-4)


def test_the_environment_can_name_the_back_end_to_time(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGESTEREO_BACKEND", "abacus")
    assert "abacus" in fail("search", *QUICK, "--objective", "latency", "-o", tmp_path)


@pytest.mark.parametrize(
    "budget", [("--max-params", 99), ("--max-latency-ms", 1e-4, "--backend", "torch")]
)
def test_a_budget_that_nothing_meets_is_named(tmp_path, monkeypatch, budget):
    monkeypatch.setattr("edgestereo.search.study._MAX_REJECTIONS_IN_A_ROW", 2)
    assert "over the budget" in fail("search", *QUICK, *budget, "--size", "64x64", "-o", tmp_path)
