"""A stereo rig, in metres and pixels."""

import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.camera_model import CameraModel, camera_matrix

log = logging.getLogger(__name__)

_USUAL_BASELINES_M, _LEAST_FOCAL_PX = (0.005, 5), 50
# A principal point further from the middle than this belongs to frames of another size.
_MAX_CENTRE_OFFSET_SHARE, _MAX_RAW_CENTRE_OFFSET_SHARE = 0.2, 0.13


@dataclass(frozen=True, kw_only=True)
class Rig:
    """The geometry of a rectified pair: depth is `focal_px * baseline_m / (disparity + doffs_px)`.

    Args:
        focal_px: The horizontal focal length, in pixels.
        baseline_m: The distance between the cameras, in metres.
        doffs_px: The right view's principal x minus the left view's.
        centre_px: The left view's principal point (x, y). Default: the middle of the frame.
        focal_y_px: The vertical focal length. Default: `focal_px`.
        size: The (width, height) of the calibrated frames. Default: that of the frames given.
        camera_models: The raw left and right cameras, if the views need rectifying.
        other_modes: The rigs of the camera's other sensor modes.

    Raises:
        CalibrationError: A value is not finite, or a length is not positive.
    """

    focal_px: float
    baseline_m: float
    doffs_px: float = 0.0
    centre_px: tuple[float, float] | None = None
    focal_y_px: float | None = None
    size: Size | None = None
    camera_models: tuple[CameraModel, CameraModel] | None = field(default=None, repr=False)
    other_modes: tuple["Rig", ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        positive = {"focal length": self.focal_px, "baseline": self.baseline_m}
        if self.focal_y_px is not None:
            positive["vertical focal length"] = self.focal_y_px
        for name, value in positive.items():
            if not (math.isfinite(value) and value > 0):
                raise CalibrationError(f"The {name} is {value:g}. It must be a positive number.")
        if not all(map(math.isfinite, (self.doffs_px, *(self.centre_px or ())))):
            raise CalibrationError("The principal point is not finite. Calibrate again.")
        if self.centre_px is not None:
            object.__setattr__(self, "centre_px", tuple(self.centre_px))
        if self.size is not None:
            object.__setattr__(self, "size", Size(*self.size))
            if min(self.size) < 1:
                raise CalibrationError(f"The frame size is {self.size}. It must be positive.")

    def disparity_px_at(self, depth_m: float) -> float:
        return self.focal_px * self.baseline_m / depth_m - self.doffs_px

    def depth_m_at(self, disparity_px: float) -> float:
        """Return the depth of a disparity, which is infinite at and beyond the horizon."""
        shift_px = disparity_px + self.doffs_px
        return self.focal_px * self.baseline_m / shift_px if shift_px > 0 else math.inf

    def for_frame(self, size: Size) -> "Rig":
        """Return the rig for frames of `size`. Raise CalibrationError if they do not fit."""
        if self.size is None:
            return self._with_size(size)
        modes = [replace(self, other_modes=()), *self.other_modes]
        fitting = [each for each in modes if each.size == size]
        fitting = fitting or [each for each in modes if each._has_aspect_of(size)]
        if len(fitting) != 1:
            reason = "could be any of them resized" if fitting else "is another aspect ratio"
            raise CalibrationError(
                f"The calibration is for {' or '.join(str(each.size) for each in modes)} frames, "
                f"but each view here is {size}, which {reason}. Use the calibration of this "
                "camera mode, do not crop, and check how a frame of two views is split."
            )
        return fitting[0].resized(size)

    def _has_aspect_of(self, size: Size) -> bool:
        assert self.size is not None
        scale_x, scale_y = size.width / self.size.width, size.height / self.size.height
        # Each side of a resized frame may have been rounded by up to a pixel.
        rounding = max(1, scale_x) * (1 / self.size.width + 1 / self.size.height)
        return abs(scale_x - scale_y) <= rounding

    def resized(self, size: Size) -> "Rig":
        """Return the rig for this rig's frames after they are resized to `size`."""
        if self.size is None or size == self.size:
            return self
        scale_x, scale_y = size.width / self.size.width, size.height / self.size.height
        x_px, y_px = self.principal_point_px(self.size)
        models = self.camera_models and [m.scaled(scale_x, scale_y) for m in self.camera_models]
        return Rig(
            focal_px=self.focal_px * scale_x,
            focal_y_px=(self.focal_y_px or self.focal_px) * scale_y,
            baseline_m=self.baseline_m,
            doffs_px=self.doffs_px * scale_x,
            centre_px=((x_px + 0.5) * scale_x - 0.5, (y_px + 0.5) * scale_y - 0.5),
            size=size,
            camera_models=(models[0], models[1]) if models else None,
        )

    def rectified(self) -> "Rig":
        """Return the rig of the views after edgestereo has rectified them."""
        other_modes = tuple(mode.rectified() for mode in self.other_modes)
        return replace(self, camera_models=None, other_modes=other_modes)

    @property
    def is_raw(self) -> bool:
        """Whether the rig's views must be rectified before they are matched."""
        return self.camera_models is not None

    def for_rectified_input(self) -> "Rig":
        """Return the rig of views that another program has rectified with this calibration."""
        return self.rectified()

    def matrix(self, side: int = 0) -> Array:
        """Return the 3x3 rectified camera matrix of the left (0) or right (1) view."""
        if self.centre_px is None and self.size is None:
            raise CalibrationError("This rig has no centre. Call its for_frame(size) first.")
        x_px, y_px = self.principal_point_px(self.size or Size(0, 0))
        focal_y_px = self.focal_y_px or self.focal_px
        return camera_matrix(self.focal_px, focal_y_px, x_px + side * self.doffs_px, y_px)

    def projection(self, side: int = 0) -> Array:
        """Return that view's 3x4 projection matrix in metres, as OpenCV and ROS define it."""
        shift = [-side * self.focal_px * self.baseline_m, 0, 0]
        return np.column_stack([self.matrix(side), shift])

    def principal_point_px(self, size: Size) -> tuple[float, float]:
        return self.centre_px or ((size.width - 1) / 2, (size.height - 1) / 2)

    def _with_size(self, size: Size) -> "Rig":
        x_px, y_px = self.principal_point_px(size)
        off_centre = abs((x_px + 0.5 + self.doffs_px / 2) / size.width - 0.5)
        misplaced = self.centre_px is not None and off_centre > _MAX_CENTRE_OFFSET_SHARE
        if self.camera_models:
            raw_px = np.mean([each.matrix[:2, 2] for each in self.camera_models], axis=0)
            misplaced = np.abs(raw_px / size - 0.5).max() > _MAX_RAW_CENTRE_OFFSET_SHARE
        if misplaced:
            raise CalibrationError(
                f"The calibration states no frame size, and its centre ({x_px:.0f}, {y_px:.0f}) "
                f"does not suit {size} frames. Use frames of the calibrated size, or state that "
                "size in the file, as image_width and image_height."
            )
        return replace(self, centre_px=(x_px, y_px), size=size)


def warn_of_units(rig: Rig) -> Rig:
    if not _USUAL_BASELINES_M[0] <= rig.baseline_m <= _USUAL_BASELINES_M[1]:
        log.warning("That makes the baseline %.4g m. Check the units.", rig.baseline_m)
    if rig.focal_px < _LEAST_FOCAL_PX:
        log.warning("The focal length is %.4g px. Check that it is not in mm.", rig.focal_px)
    return rig
