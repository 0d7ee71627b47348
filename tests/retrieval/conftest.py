import pytest

from tests.retrieval.support import (
    CPU,
    FIELDS,
    TINY_MODEL,
    save_pairs,
)
from tests.support import succeed_json


@pytest.fixture
def pairs(tmp_path):
    return save_pairs(tmp_path / "it's; pairs", "012")


@pytest.fixture
def index(pairs, tmp_path):
    (tmp_path / "poses.csv").write_text(FIELDS)
    options = "--model", TINY_MODEL, "--fields", tmp_path / "poses.csv", *CPU
    assert (
        succeed_json("retrieve", "index", pairs, "-o", tmp_path / "index", *options)["added"] == 3
    )
    return tmp_path / "index"
