"""Draws the docs' pictures of what the bundled `zero` gives."""

from pathlib import Path

import cv2
import numpy as np
from skimage.io import imsave

from edgestereo import DepthEstimator
from edgestereo.data.demo_pair import motorcycle
from edgestereo.formats.arrays import FloatMap, Image
from edgestereo.runtime.picture import colour_range_px, colourise, draw_picture
from edgestereo.runtime.result import DepthFilter, DepthResult

# The bench's slats, the gap behind the fork, and the mirror's stalk: top left corners, as (y, x).
_FAILURES_PX = ((95, 130), (195, 410), (80, 310))
_CROP_HEIGHT_PX, _CROP_WIDTH_PX, _ZOOM, _GUTTER_PX = 110, 150, 2, 3


def draw_failures(result: DepthResult, gt_disparity_px: FloatMap) -> Image:
    """A row for each failure: the view, the truth, the estimate and its confidence."""
    known, range_px = np.isfinite(gt_disparity_px), colour_range_px(result.disparity_px)
    maps = [
        result.left,
        colourise(np.where(known, gt_disparity_px, 0), range_px) * known[..., None],
        colourise(result.disparity_px, range_px),
        np.dstack([cv2.convertScaleAbs(result.confidence, alpha=255)] * 3),
    ]
    return np.vstack([np.hstack([_panel(each, *at) for each in maps]) for at in _FAILURES_PX])


def _panel(picture: Image, top_px: int, left_px: int) -> Image:
    crop = picture[top_px : top_px + _CROP_HEIGHT_PX, left_px : left_px + _CROP_WIDTH_PX]
    return np.pad(crop.repeat(_ZOOM, 0).repeat(_ZOOM, 1), [(_GUTTER_PX, _GUTTER_PX)] * 2 + [(0, 0)])


def main() -> None:
    _, sample, rig = motorcycle()
    with DepthEstimator("zero", rig=rig, backend="onnxruntime") as estimator:
        result = estimator.estimate(sample.left, sample.right)
    folder = Path(__file__).parent
    imsave(folder / "demo.jpg", draw_picture(result, DepthFilter()))
    imsave(folder / "failures.jpg", draw_failures(result, sample.disparity_px))


if __name__ == "__main__":
    main()
