import pytest

from edgestereo.training import loop
from edgestereo.training.muon import StackedMuon
from tests.training.support import TINY_RECIPE


@pytest.fixture
def recipe_path(tmp_path):
    (path := tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    return path


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("edgestereo.training.trainer.Muon", StackedMuon)
    monkeypatch.setattr(loop, "_CPU_SYNC_EVERY_STEPS", 4)
