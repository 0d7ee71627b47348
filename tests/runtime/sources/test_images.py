import numpy as np
import pytest

from tests.support import save, shifted_pair


def test_every_arrangement_of_files_gives_the_same_depth(estimator, tmp_path):
    left, right = shifted_pair()
    save(tmp_path / "left/a.png", left), save(tmp_path / "right/a.png", right)
    arrangements = [
        ([tmp_path], {}),
        ([tmp_path / "right", tmp_path / "left"], {"swap": True}),
        ([save(tmp_path / "tall.png", np.vstack([left, right]))], {"layout": "top-bottom"}),
    ]
    for sources, options in arrangements:
        with estimator.stream(*sources, **options) as stream:
            (frame,) = stream
        assert np.array_equal(frame.disparity_px, estimator.estimate(left, right).disparity_px)


def test_all_16_bit_frames_of_a_folder_share_one_scale(estimator, tmp_path):
    for name, gain in {"1": 1, "2": 16}.items():
        for side, view in zip(("left", "right"), shifted_pair(), strict=True):
            save(tmp_path / f"{side}/{name}.png", view.astype(np.uint16) * gain)
    with estimator.stream(tmp_path) as stream:
        dark, bright = (each.left.mean() for each in stream)
    assert bright / dark == pytest.approx(16, rel=0.1)


@pytest.mark.parametrize(
    ("name", "timestamp_ns"),
    [("1403715273262142976", 1403715273262142976), ("1305031102.175304", 1305031102175304000)],
)
def test_a_time_in_a_files_name_is_its_timestamp(estimator, tmp_path, name, timestamp_ns):
    for side, view in zip(("left", "right"), shifted_pair(), strict=True):
        save(tmp_path / f"{side}/{name}.png", view)
    with estimator.stream(tmp_path) as stream:
        assert next(stream).timestamp_ns == timestamp_ns
