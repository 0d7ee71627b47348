import shutil
from itertools import permutations

import cv2
import numpy as np
import pytest

from edgestereo import InputError, PlaceIndex
from edgestereo.data.datasets.benchmarks import find_benchmarks
from edgestereo.formats.images import read_views
from edgestereo.formats.pairs import find_pairs
from edgestereo.formats.pixels import to_grey, to_rgb_pair
from edgestereo.retrieval.entries import decode_thumbnail, encode_thumbnail, shrink
from edgestereo.retrieval.verification import Verifier, detect_features, is_blank, is_same_place
from tests.retrieval.support import (
    CPU,
    TINY_MODEL,
    query,
)
from tests.support import save, shifted_pair, succeed, texture


def wall(seed):
    return texture(320, 240, seed)


def same_place(view, indexed):
    return Verifier(view)(encode_thumbnail(indexed))


def grey(view):
    return np.dstack([to_grey(view)] * 3)


def rotated(view):
    """Roll by 8 degrees, zoom by a quarter, and pan by a tenth of the width."""
    height, width = view.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 8, 1.25)
    matrix[0, 2] += width / 10
    return cv2.warpAffine(view, matrix, (width, height))


def with_parallax(view):
    """Six bands at different depths, seen from the side. No homography relates the two views."""
    shifts_px = (5, 40, 15, 55, 25, 70)
    return np.vstack(
        [np.roll(b, px, 1) for b, px in zip(np.vsplit(view, 6), shifts_px, strict=True)]
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda view: view,
        lambda view: view // 6,
        lambda view: cv2.multiply(view, (1.6,) * 3),
        lambda view: grey(view),
        lambda view: cv2.resize(view, (1280, 960)),
        lambda view: np.hstack([view[:, 130:], wall(9)[:, :130]]),
        rotated,
        with_parallax,
    ],
)
def test_a_revisit_is_the_same_place_and_a_lookalike_is_not(change):
    assert same_place(change(wall(0)), wall(0))
    assert not same_place(change(wall(1)), wall(0))


def test_the_same_features_in_another_arrangement_are_another_place():
    tiles = wall(0).reshape(6, 40, 8, 40, 3).swapaxes(1, 2).reshape(48, 40, 40, 3)
    shuffled = np.random.default_rng(0).permutation(tiles).reshape(6, 8, 40, 40, 3)
    assert not same_place(shuffled.swapaxes(1, 2).reshape(240, 320, 3), wall(0))


def test_a_shared_sign_bonnet_or_caption_does_not_make_a_place():
    first, with_sign, with_overlay = wall(0), wall(1), wall(2)
    with_sign[20:100, 180:280] = first[120:200, 40:140]
    with_overlay[170:], with_overlay[:30] = first[170:], first[:30]
    assert not same_place(with_sign, first)
    assert not same_place(with_overlay, first)


def test_blank_views_are_those_with_only_shading_and_noise():
    rng = np.random.default_rng(0)
    noise = rng.normal(12, 4, (480, 640, 3)).clip(0).astype(np.uint8)
    ramp = np.tile(np.arange(256, dtype=np.uint8), (100, 1))
    for view in (noise * 0, noise * 0 + 255, noise, ramp, wall(0)[:1, :1]):
        assert is_blank(view)
        assert not same_place(wall(0), np.dstack([view] * 3) if view.ndim == 2 else view)
    with_door = noise * 0 + 200
    with_door[100:, 300:400] = 170
    assert not any(map(is_blank, (wall(0), wall(0) // 8, with_door)))


def test_a_blank_query_is_refused_and_a_blank_entry_is_no_place(tmp_path):
    black, (left, right) = np.zeros((96, 192), np.uint8), shifted_pair()
    with PlaceIndex(tmp_path, TINY_MODEL, backend="onnxruntime") as places:
        places.add(black, black, name="lens cap")
        assert [each.same_place for each in places.query(left, right)] == [False]
        for side, views in {"left": (black, black), "right": (left, black)}.items():
            with pytest.raises(InputError, match=f"{side} view is blank"):
                places.query(*views)


def test_every_output_has_the_verdict_though_the_files_are_gone(
    index, pairs, tmp_path, monkeypatch
):
    shutil.rmtree(pairs)
    scene = texture(202, 96, seed=1)
    files = [save(tmp_path / f"{n}.png", scene[:, n : n + 190] // 2) for n in (4, 12)]
    verdicts = {each["timestamp_s"]: each["same_place"] for each in query(index, files)}
    assert verdicts == {100: False, 110: True, 500: False}
    captions, put_text = [], cv2.putText
    monkeypatch.setattr(
        cv2, "putText", lambda *given: (captions.append(given[1]), put_text(*given))
    )
    options = "--index", index, *CPU, "--sheet", tmp_path / "sheet.png"
    rows = succeed("retrieve", "query", *files, *options).stdout.splitlines()[1:]
    assert {("left/1.png" in row, row.split()[1]) for row in rows} == {(True, "yes"), (False, "no")}
    assert [sum(words in each for each in captions) for words in ("same place", "not conf")] == [
        1,
        2,
    ]


def test_a_verdict_is_of_the_frame_that_was_queried_though_its_buffer_is_reused(tmp_path):
    left, right = shifted_pair()
    with PlaceIndex(tmp_path, TINY_MODEL, backend="onnxruntime") as places:
        places.add(left, right, name="dock")
        (match,) = places.query(left, right)
    left[:] = shifted_pair(seed=1)[0]
    assert match.same_place is True


@pytest.mark.slow
@pytest.mark.parametrize("release", ["current", "0.1.0"])
def test_verdicts_on_real_pairs(data, release):
    """With `-s`, this prints the counts that the docs state."""

    def features(view):
        small = shrink(view, 256 / max(view.shape)) if release == "0.1.0" else view
        return detect_features(decode_thumbnail(encode_thumbnail(small)))

    pairs, sites, frames = [], [], {}
    for benchmark in find_benchmarks(data):
        name = benchmark.protocol.name
        for scene in benchmark.scenes:
            pairs.append(to_rgb_pair(*read_views(scene.left, scene.right)))
            # Such scenes as playground_1l and playground_2s, or Motorcycle and MotorcycleE.
            site = scene.name.rpartition("_")[0] or scene.name.removesuffix("E")
            sites.append((name, site))
    for name in ("highway", "euroc_unrectified"):
        views = [to_rgb_pair(*each.read()) for each in find_pairs(data / "sequences" / name)]
        frames[name] = [features(left) for left, _ in views]
        pairs.append(views[0])
        sites.append(name)
    assert not any(is_blank(view // 4) for pair in pairs for view in pair)
    indexed = [features(left) for left, _ in pairs]
    changes = {
        "right view": lambda view: view,
        "quarter exposure": lambda view: view // 4,
        "double exposure": lambda view: cv2.add(view, view),
        "grey": grey,
        "rotated": rotated,
    }
    cases = {
        name: [(features(change(pair[1])), left) for pair, left in zip(pairs, indexed, strict=True)]
        for name, change in changes.items()
    }
    cases["same view"] = list(zip(indexed, indexed, strict=True))
    cases["hovering"] = [(each, indexed[-1]) for each in frames["euroc_unrectified"][1:]]
    for gap in (1, 3, 5, 10, 20):
        cases[f"{gap} on"] = list(zip(frames["highway"][gap:], frames["highway"], strict=False))
    numbers = permutations(range(len(pairs)), 2)
    cases["unknown"] = [(indexed[a], indexed[b]) for a, b in numbers if sites[a] != sites[b]]
    shares = {}
    for name, compared in cases.items():
        confirmed = sum(is_same_place(*each) for each in compared)
        shares[name] = confirmed / len(compared)
        print(f"{release}, {name}: {confirmed} of {len(compared)}")
    assert (shares["unknown"], shares["same view"]) == (0, 1)
    least = 0.75 if release == "0.1.0" else 0.95
    assert all(shares[name] >= least for name in (*changes, "hovering", "1 on", "3 on"))
