"""A confidence for any disparity map, from the two views alone."""

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, FloatMap, Image
from edgestereo.formats.pixels import to_grey

WINDOW, SURROUND = (7, 7), (31, 31)
# A variance, in grey levels squared, that is taken for noise and not for texture.
NOISE_VARIANCE = 4.0


def photometric_confidence(left: Image, right: Image, disparity_px: FloatMap) -> FloatMap:
    """Return (H, W) float32 from 0 to 1. Under 0.5, the disparity should not be trusted.

    It is high where the right view, warped by the disparity, looks like the left one. It is 0
    where the right view cannot see the pixel, and low where nothing nearby has texture.
    """
    places_px: Array = np.indices(disparity_px.shape, np.float32)
    y_px, x_px = places_px
    x_px -= disparity_px
    first = to_grey(left).astype(np.float32)
    second = cv2.remap(
        to_grey(right).astype(np.float32), x_px, y_px, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    # Without its local mean, a view's detail does not depend on its exposure.
    first, second = (each - cv2.blur(each, WINDOW) for each in (first, second))
    energy, shared = cv2.blur(first**2 + second**2, WINDOW), cv2.blur(first * second, WINDOW)
    similarity = 2 * (shared + NOISE_VARIANCE) / (energy + 2 * NOISE_VARIANCE)
    # The two views' noise is independent, so what they share is texture.
    texture = 2 * cv2.blur(shared, SURROUND) / NOISE_VARIANCE
    leftmost_after_px = np.minimum.accumulate(x_px[:, ::-1], axis=1)[:, ::-1]
    visible = (x_px >= 0) & (x_px <= leftmost_after_px + 1)
    return np.asarray(np.minimum(similarity, texture).clip(0, 1) * visible)
