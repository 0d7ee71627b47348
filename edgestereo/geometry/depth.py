"""From disparity to metres. The rig must be that of the map's size: see `Rig.for_frame`."""

import numpy as np

from edgestereo.formats.arrays import Array, FloatMap, size_of
from edgestereo.geometry.rig import Rig


def depth_from_disparity(disparity_px: FloatMap, rig: Rig) -> FloatMap:
    """Return metres along the left optical axis; NaN at and beyond the horizon."""
    with np.errstate(divide="ignore", over="ignore"):
        depth_m = np.float32(rig.focal_px * rig.baseline_m) / (
            disparity_px + np.float32(rig.doffs_px)
        )
    depth_m[~((depth_m > 0) & (depth_m < np.inf))] = np.nan
    return depth_m


def points_from_depth(depth_m: FloatMap, rig: Rig, rows: slice = slice(None)) -> Array:
    """Return (rows, W, 3) float32 metres in the left camera's frame: x right, y down, z forward."""
    size = size_of(depth_m)
    x_px, y_px = rig.principal_point_px(size)
    right = (np.arange(size.width) - x_px) / rig.focal_px
    down = (np.arange(size.height)[rows] - y_px) / (rig.focal_y_px or rig.focal_px)
    depth_m = depth_m[rows]
    return np.dstack(
        [depth_m * right.astype(np.float32), depth_m * down.astype(np.float32)[:, None], depth_m]
    )
