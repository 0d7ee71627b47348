import ast
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgestereo.data.synthetic import store
from edgestereo.data.synthetic.store import SceneStore
from tests.data.synthetic.support import CROP, backdrop


def test_a_sample_is_the_same_from_an_empty_a_full_and_a_damaged_store(scenes, empty_cache):
    scenes = replace(scenes, first_scenes=1, hazard_share=1, too_near_share=1)
    first = scenes[5]
    (path,) = (empty_cache / "scenes").iterdir()
    whole = path.read_bytes()
    for content in (whole, whole[:-9], b"", whole[:999] + bytes(512) + whole[1511:]):
        path.write_bytes(content)
        assert all(map(np.array_equal, vars(scenes[5]).values(), vars(first).values()))
        assert path.read_bytes() == whole
    assert not np.array_equal(scenes[6].left, first.left)


def test_the_store_drops_the_least_recently_used_scene(empty_cache, monkeypatch):
    rendered = []
    monkeypatch.setattr(
        store, "render_scene", lambda _, n, size: rendered.append(n) or backdrop(size, 1)
    )
    bounded = SceneStore(0, CROP, max_bytes=100_000)  # two scenes
    for number in (0, 1, 0, 2, 0, 1):
        bounded[number]
        # File times can be too coarse to tell these uses apart.
        for path in (empty_cache / "scenes").iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert rendered == [0, 1, 2, 1]
    assert len(list((empty_cache / "scenes").iterdir())) == 2


def test_the_stores_key_covers_every_module_that_the_renderer_imports():
    names = {Path(name).name for name in store.RENDERING_MODULES}
    for name in store.RENDERING_MODULES:
        for node in ast.parse(Path(store.__file__).parent.joinpath(f"{name}.py").read_text()).body:
            if isinstance(node, ast.ImportFrom) and "data.synthetic" in node.module:
                last = node.module.split(".")[-1]
                assert (
                    {each.name for each in node.names} if last == "synthetic" else {last}
                ) <= names


def test_only_a_change_to_the_code_changes_the_stores_key():
    code = b"class A:\n  def f():\n    return 'one'"
    described = b"'M'\nclass A:\n  'C'\n  def f():\n    'F'\n    return 'one'  # why"
    assert store._code_only(described) == store._code_only(code)
    assert store._code_only(code.replace(b"one", b"two")) != store._code_only(code)
