"""The dot pattern of an active stereo camera, projected from between its two lenses."""

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.cropping import pixel_grid
from edgestereo.data.synthetic.flat.rendering import View
from edgestereo.data.synthetic.random_values import log_uniform
from edgestereo.data.synthetic.textures import apply_gain
from edgestereo.formats.arrays import size_of


def add_projector_dots(rng: Generator, left: View, right: View) -> tuple[View, View]:
    """Return the views lit by dots, which fade with distance and cast no shadows."""
    width, height = size_of(left.colours)
    nearest_px = float(max(left.disparity_px.max(), right.disparity_px.max()))
    margin_px = int(nearest_px) + 1
    dots = np.zeros((height, width + 2 * margin_px), np.float32)
    spacing_px = log_uniform(rng, 5, 14)
    count, radius_px = int(dots.size / spacing_px**2), rng.uniform(0.7, 0.6 + spacing_px / 12)
    dots.flat[rng.integers(dots.size, size=count)] = rng.uniform(0.6, 1, count)
    peak = log_uniform(rng, 0.6, 3) * 2 * np.pi * radius_px**2
    dots = cv2.GaussianBlur(dots, (0, 0), radius_px) * peak
    place, ambient = rng.uniform(0.2, 0.8), rng.uniform(0.45, 1)  # 0 is at the left lens
    full_px = float(left.disparity_px.mean()) + 1e-3
    x, y = pixel_grid(size_of(left.colours))

    def dotted(view: View, towards: float) -> View:
        column = x + margin_px + towards * view.disparity_px
        strength = np.minimum(view.disparity_px / full_px, 1.3) ** 2
        gain = ambient + cv2.remap(dots, column, y, cv2.INTER_LINEAR) * strength
        return view._replace(colours=apply_gain(view.colours, gain))

    return dotted(left, -place), dotted(right, 1 - place)
