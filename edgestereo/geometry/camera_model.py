"""How one raw camera sees: its lens, and the turn that rectifies it."""

from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from edgestereo.formats.arrays import Array, Size

Lens = Literal["pinhole", "fisheye"]
Numbers = tuple[float, ...]


def as_numbers(values: Array) -> Numbers:
    return tuple(np.asarray(values, float).ravel().tolist())


@dataclass(frozen=True)
class CameraModel:
    """In OpenCV's conventions. Matrices are stored row by row."""

    intrinsics: Numbers
    distortion: Numbers
    lens: Lens = "pinhole"
    rotation: Numbers = (1, 0, 0, 0, 1, 0, 0, 0, 1)

    @property
    def matrix(self) -> Array:
        return np.array(self.intrinsics, float).reshape(3, 3)

    @property
    def coefficients(self) -> Array:
        return np.array(self.distortion, float)

    @property
    def turn(self) -> Array:
        return np.array(self.rotation, float).reshape(3, 3)

    def scaled(self, scale_x: float, scale_y: float) -> "CameraModel":
        resize = [[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]]
        return replace(self, intrinsics=as_numbers(resize @ self.matrix))

    def project(self, rays: Array) -> Array:
        """(N, 3) in the raw camera's frame -> (N, 2) pixels."""
        project = cv2.fisheye.projectPoints if self.lens == "fisheye" else cv2.projectPoints
        still = np.zeros((3, 1))
        points = project(rays[None].copy(), still, still, self.matrix, self.coefficients)
        return points[0].reshape(-1, 2)

    def unproject(self, points_px: Array) -> Array:
        """(N, 2) pixels -> (N, 2) on the plane z = 1 of the rectified frame."""
        undistort = cv2.fisheye.undistortPoints if self.lens == "fisheye" else cv2.undistortPoints
        points = points_px.reshape(-1, 1, 2).astype(float)
        found = undistort(points, self.matrix, self.coefficients, R=self.turn)
        return found.reshape(-1, 2)

    def source_maps(self, rectified: Array, size: Size) -> tuple[Array, Array]:
        """The raw x and y of each pixel of a camera whose matrix is `rectified`."""
        module = cv2.fisheye if self.lens == "fisheye" else cv2
        x_px, y_px = module.initUndistortRectifyMap(
            self.matrix, self.coefficients, self.turn, rectified, size, cv2.CV_32FC1
        )
        return x_px, y_px
