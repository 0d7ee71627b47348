"""Views whose rows are a known distance apart."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import DepthEstimator
from edgestereo.data.demo_pair import motorcycle
from edgestereo.data.metrics import measure_errors
from edgestereo.formats.arrays import size_of
from edgestereo.geometry.vertical_alignment import levelled, row_offset_px
from tests.live_support import QUICK
from tests.support import save_pair, succeed, texture

SCENE = texture(520, 200)


def moved(view, right_px, down_px):
    shift = np.array([[1, 0, right_px], [0, 1, down_px]], float)
    return cv2.warpAffine(view, shift, size_of(view), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


@given(st.floats(-4, 4), st.floats(0, 150), st.floats(0.5, 1.1))
def test_a_known_offset_is_measured_and_removed(offset_px, disparity_px, gain):
    level = cv2.convertScaleAbs(moved(SCENE, -disparity_px, 0), alpha=gain)
    right = moved(level, 0, offset_px)
    assert row_offset_px(SCENE, right) == pytest.approx(offset_px, abs=0.1)
    assert cv2.absdiff(levelled(SCENE, right), level)[8:-8].mean() < 2


@pytest.mark.parametrize(
    ("left", "right"),
    [
        pytest.param(SCENE * 0 + 90, SCENE * 0 + 90, id="blank"),
        pytest.param(SCENE, SCENE * 0, id="covered"),
        pytest.param(SCENE, texture(520, 200, seed=1), id="unrelated"),
        pytest.param(SCENE, moved(SCENE, -10, 15), id="too far apart"),
        pytest.param(SCENE[:, :1].repeat(520, 1), SCENE[:, 1:2].repeat(520, 1), id="stripes"),
        pytest.param(SCENE[:9, :9], SCENE[1:10, :9], id="tiny"),
    ],
)
def test_views_that_do_not_tell_are_left_alone(left, right):
    assert row_offset_px(left, right) is None
    assert levelled(left, right) is right


def test_levelling_saves_a_real_pair_from_a_drifted_rig():
    sample = motorcycle().sample
    drifted = moved(sample.right, 0, 2.5)

    def bad_percent(right, **options):
        with DepthEstimator("zero-rt", backend="onnxruntime", **options) as estimator:
            found_px = estimator.estimate(sample.left, right).disparity_px
        return measure_errors(found_px, sample.disparity_px, 2).bad_percent

    clean = bad_percent(sample.right)
    assert bad_percent(drifted) > 2 * clean
    assert bad_percent(drifted, level_rows=True) < 1.1 * clean


def test_depth_names_the_offset_and_its_remedy_works(tmp_path):
    files = save_pair(tmp_path, (SCENE, moved(SCENE, -9, -1.2)))
    command = ("depth", *files, *QUICK, "-o", tmp_path / "d.pfm")
    warning = succeed(*command).stderr
    assert "1.2 px too high" in warning
    assert "--level-rows" in warning
    assert "too high" not in succeed(*command, "--level-rows").stderr
