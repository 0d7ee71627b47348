import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.data.datasets.training_sets import TRAINING_SETS
from edgestereo.data.mixture import Mixture
from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.formats.arrays import Size
from tests.support import (
    save_labelled_pairs,
)


def test_sources_are_drawn_by_weight_and_a_ruined_set_stops_the_run(tmp_path):
    save_labelled_pairs(tmp_path, count=1)
    sources = [TRAINING_SETS["pairs"](tmp_path), ProceduralScenes(Size(64, 64), 16, seed=0)]
    mixture = Mixture(sources, [3, 1], Size(64, 64), seed=0)
    own = [np.ptp(mixture.sample(index, []).disparity_px) == 0 for index in range(80)]
    assert np.mean(own) == pytest.approx(0.75, abs=0.12)
    (tmp_path / "left/0.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"in a row.*left/0\.png"):
        mixture.sample(own.index(True), [])
