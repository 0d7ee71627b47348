import math

import numpy as np
import pytest

from edgestereo.retrieval.baselines import crow, fit_subband, wavelet_distances


def test_crow_favours_rare_channels():
    maps = np.array([[[1, 1]], [[3, 0]]], np.float32)
    spatial_weights = np.sqrt(np.array([4, 1]) / 17**0.5)
    expected = np.array(
        [spatial_weights.sum() * math.log(1.5), 3 * spatial_weights[0] * math.log(3)]
    )
    assert crow(maps) == pytest.approx(expected / np.linalg.norm(expected), abs=1e-4)


def test_wavelet_statistics_of_known_distributions():
    rng = np.random.default_rng(0)
    normal, laplace = rng.normal(0, 10, (7, 50_000)), rng.laplace(0, 10, (7, 50_000))
    assert fit_subband(normal)[[0, 7]] == pytest.approx([math.log(10 * 2**0.5), 2], rel=0.04)
    assert fit_subband(laplace)[[0, 7]] == pytest.approx([math.log(10), 1], rel=0.04)
    linked = normal.copy()
    linked[1] = 0.6 * normal[0] + 0.8 * normal[1]
    fits = np.array([[fit_subband(each)] for each in (normal, 2 * normal, linked)])
    # Between normal distributions: (r + 1 / r) / 2 - 1 for variances, and c^2 / (1 - c^2).
    expected = [0, 7 * ((4 + 1 / 4) / 2 - 1), 0.36 / 0.64]
    assert wavelet_distances(fits[:1], fits)[0] == pytest.approx(expected, rel=0.06, abs=1e-6)
