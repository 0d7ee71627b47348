"""The cache of traced and converted graphs."""

import shutil
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from edgestereo.export import rewriting
from edgestereo.export.conversion import load_graph
from edgestereo.models.loading import load_model
from tests.support import ROOT, run

CONVERT = """
import logging, sys
from edgestereo.export.conversion import load_graph
from edgestereo.models.loading import load_model
logging.basicConfig(level="INFO", stream=sys.stdout)
load_graph(load_model(sys.argv[1]), "fp16")
"""


def test_changed_code_misses_the_cache(tiny_onnx, tmp_path, empty_cache):
    """In a copy of the package with no links and no repository, as a wheel installs it."""
    unused = shutil.ignore_patterns("__pycache__", "weights", "*.so")
    package = shutil.copytree(ROOT / "edgestereo", tmp_path / "edgestereo", ignore=unused)

    def converts_after_a_change_to(name):
        with (package / name).open("a") as source:
            source.write("CHANGED = True\n")
        return "Converting" in run(sys.executable, "-c", CONVERT, tiny_onnx, cwd=tmp_path)

    load_graph(load_model(tiny_onnx), "fp16")
    assert not converts_after_a_change_to("cli/export.py")
    assert converts_after_a_change_to("export/half.py")
    assert converts_after_a_change_to("data/synthetic/textures.py")


def test_the_key_covers_every_package_that_export_imports():
    grimp = pytest.importorskip("grimp")
    imports = grimp.build_graph("edgestereo", cache_dir=None)
    imported = imports.find_upstream_modules("edgestereo.export", as_package=True)
    packages = {name.split(".")[1] for name in imported} | {"export"}
    assert {"network", "data"} <= packages - {"errors", "telemetry"} <= set(rewriting._PACKAGES)


@pytest.mark.parametrize("library", ["onnx", "onnxslim", "onnxruntime-gpu", "torch"])
def test_an_upgraded_library_changes_the_key_if_it_shapes_the_graph(
    library, tiny_checkpoint, tiny_onnx, monkeypatch
):
    def keys():
        models = map(load_model, (tiny_checkpoint, tiny_onnx))
        return [rewriting.cache_entry("graphs", model).path for model in models]

    before, installed = keys(), metadata.distributions
    upgraded = [SimpleNamespace(version="99")]
    monkeypatch.setattr(
        metadata,
        "distributions",
        lambda name: upgraded if name == library else installed(name=name),
    )
    changed = [old != new for old, new in zip(before, keys(), strict=True)]
    assert changed == [True, library != "torch"]


def test_a_checkpoint_is_traced_once_for_each_count_of_iterations(
    tiny_checkpoint, empty_cache, caplog
):
    with caplog.at_level("INFO"):
        first, again, longer = (load_graph(load_model(tiny_checkpoint, n)) for n in (1, 1, 2))
    assert caplog.text.count("Tracing") == 2
    assert first == again != longer
