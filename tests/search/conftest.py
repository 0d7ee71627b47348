from dataclasses import replace

import pytest

from edgestereo.formats.arrays import Size
from edgestereo.search import space
from edgestereo.training import validation


@pytest.fixture(autouse=True)
def _small_images(monkeypatch):
    monkeypatch.setattr(validation, "_SIZE", Size(64, 64))
    small = replace(space.FAMILIES["zero-rt"], proxy_size=Size(64, 64))
    monkeypatch.setitem(space.FAMILIES, "zero-rt", small)
