"""The paper's two baselines, CroW pooling and wavelet statistics, as far as it specifies them."""

import cv2
import numpy as np
import pywt
from scipy.special import gammaln, ndtri
from scipy.stats import rankdata

from edgestereo.data.sample import StereoSample
from edgestereo.formats.arrays import Array

_WAVELET, _LEVELS, _CHANNELS = "db2", 3, 7
_SHAPES = np.geomspace(0.2, 4, 200)
_MOMENT_RATIOS = np.exp(2 * gammaln(2 / _SHAPES) - gammaln(1 / _SHAPES) - gammaln(3 / _SHAPES))
# A blank subband has no scale; a grey pair's identical channels make a singular copula.
_SCALE_FLOOR, _SHRINKAGE = 1e-2, 1e-2


def crow(maps: Array) -> Array:
    """CroW pooling (Kalantidis et al., 2016) of (C, H, W) maps, without its whitening."""
    strength = maps.sum(0)
    spatial_weights = np.sqrt(strength / max(float(np.linalg.norm(strength)), 1e-12))
    active = (maps > 0).mean((1, 2))
    channel_weights = np.log((active.sum() + 1e-6 * len(active)) / (active + 1e-6))
    pooled = (maps * spatial_weights).sum((1, 2)) * channel_weights
    return np.asarray(pooled / max(float(np.linalg.norm(pooled)), 1e-12), np.float32)


def fit_subband(values: Array) -> Array:
    """Fit a generalised Gaussian to each channel of (7, N) coefficients, and a Gaussian copula.

    The result is seven log scales, seven shapes, and the 49 entries of a correlation matrix.
    """
    magnitude = np.abs(values).mean(1) + _SCALE_FLOOR
    ratio = magnitude**2 / (np.square(values).mean(1) + 2 * _SCALE_FLOOR**2)
    shapes = np.interp(ratio, _MOMENT_RATIOS, _SHAPES)
    log_scales = np.log(magnitude) + gammaln(1 / shapes) - gammaln(2 / shapes)
    normal = ndtri(rankdata(values, axis=1) / (values.shape[1] + 1))
    normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-12
    correlation = normal @ normal.T * (1 - _SHRINKAGE)
    np.fill_diagonal(correlation, 1)
    return np.concatenate([log_scales, shapes, correlation.ravel()])


def wavelet_statistics(sample: StereoSample) -> Array:
    """Fit both views' colours and the disparity in each of nine detail subbands: (9, 63)."""
    channels = [*cv2.split(sample.left), *cv2.split(sample.right), sample.disparity_px]
    levels = pywt.wavedec2(np.array(channels, float), _WAVELET, "periodization", _LEVELS)[1:]
    return np.array([fit_subband(band.reshape(_CHANNELS, -1)) for each in levels for band in each])


def _divergences(first: Array, second: Array) -> Array:
    """Return the KL divergences of one pair's marginals from many's, summed over the subbands."""
    (scale, shape, _), (scales, shapes, _) = (
        np.split(each, [_CHANNELS, 2 * _CHANNELS], axis=-1) for each in (first, second)
    )
    # Do and Vetterli, IEEE Transactions on Image Processing, 2002.
    own = gammaln(1 / shape)
    marginal = np.log(shape / shapes) + scales - scale + gammaln(1 / shapes) - own - 1 / shape
    marginal += np.exp(shapes * (scale - scales) + gammaln((shapes + 1) / shape) - own)
    return np.asarray(marginal.sum((1, 2)))


def wavelet_distances(queries: Array, stored: Array) -> Array:
    """Return (Q, S) symmetric KL divergences: that of the marginals plus that of the copulas."""

    def marginal(some: Array, others: Array) -> Array:
        return np.array([_divergences(each, others) for each in some])

    def copula(some: Array, others: Array) -> Array:
        first, second = (
            x[..., 2 * _CHANNELS :].reshape(len(x), -1, _CHANNELS, _CHANNELS)
            for x in (some, others)
        )
        traces = first.reshape(len(first), -1) @ np.linalg.inv(second).reshape(len(second), -1).T
        return np.asarray(traces - first.shape[1] * _CHANNELS) / 2

    forward = marginal(queries, stored) + copula(queries, stored)
    return np.asarray(forward + (marginal(stored, queries) + copula(stored, queries)).T)
