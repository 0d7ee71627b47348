import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo.runtime.sources.base import CameraFrame
from edgestereo.runtime.sources.pairing import Pairing


@given(st.floats(-0.016, 0.016), st.integers(0, 2), st.sets(st.integers(4, 19), max_size=3))
def test_frames_pair_with_their_nearest_in_time(offset_s, late_frames, lost):
    left = [(n / 30, 0, CameraFrame(n, n / 30, 0)) for n in range(20)]
    right = [((n + late_frames) / 30, 1, CameraFrame(n, n / 30 + offset_s, 0)) for n in range(20)]
    pairing = Pairing(None)
    arrivals = sorted(left + [each for each in right if each[2].image not in lost])
    pairs = [pair for _, side, frame in arrivals if (pair := pairing.add(side, frame))]
    skews_s = [abs((right.image - left.image) / 30 + offset_s) for left, right in pairs]
    assert len(pairs) >= 20 - 4 - len(lost)
    assert max(skews_s) <= 0.55 / 30 + 1e-9


def stamped(number, period_ns, skew_ns=0):
    return CameraFrame(number, 0, 10**18 + number * period_ns + skew_ns)


@given(st.sampled_from([10, 15, 30, 90]), st.lists(st.tuples(st.booleans(), st.booleans())))
def test_stamped_frames_of_different_instants_never_pair_however_many_are_lost(fps, arrives):
    pairing, pairs = Pairing(None, by_timestamp=True), []
    for number, sides in enumerate(arrives):
        for side in np.flatnonzero(sides):
            pairs.append(pairing.add(side, stamped(number, 10**9 // fps)))
    both = [(number, number) for number, sides in enumerate(arrives) if all(sides)]
    assert [(left.image, right.image) for left, right in filter(None, pairs)] == both


def test_frames_that_never_arrived_are_counted():
    pairing = Pairing(None, by_timestamp=True)
    for number in [0, 1, 2, 3, 6, 7, 11]:
        for side in (0, 1):
            pairing.add(side, stamped(number, 10**9 // 15))
    assert pairing.dropped == 5


@pytest.mark.parametrize(("skew_ms", "reported"), [(0.5, False), (12, True)])
def test_a_steady_skew_is_reported(skew_ms, reported):
    pairing = Pairing(None)
    for number in range(30):
        for side in (0, 1):
            pairing.add(side, CameraFrame(number, number / 30 + side * skew_ms / 1000, 0))
    assert pairing.skew_ms == pytest.approx(skew_ms)
    assert ("steady skew" in str(pairing.warnings)) == reported
