"""A rectified stereo rig, in metres and pixels."""

import math
from dataclasses import dataclass, replace

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Size

# A lens is never this far off centre, so a frame for which it would be is of another size.
_MAX_CENTRE_OFFSET_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class Rig:
    """Depth is `focal_px * baseline_m / (disparity_px + doffs_px)`.

    `centre_px` is the left view's principal point, with pixel centres at whole numbers; it
    defaults to the middle of the frame. `doffs_px` is the right view's principal x minus the left
    one's. `size` is the frame for which all this holds; with none, it holds for any frame.
    """

    focal_px: float
    baseline_m: float
    doffs_px: float = 0.0
    centre_px: tuple[float, float] | None = None
    focal_y_px: float | None = None
    size: Size | None = None

    def __post_init__(self) -> None:
        positive = {"focal length": self.focal_px, "baseline": self.baseline_m}
        if self.focal_y_px is not None:
            positive["vertical focal length"] = self.focal_y_px
        for name, value in positive.items():
            if not (math.isfinite(value) and value > 0):
                raise CalibrationError(f"The {name} is {value:g}. It must be a positive number.")
        if not all(map(math.isfinite, (self.doffs_px, *(self.centre_px or ())))):
            raise CalibrationError("The principal point is not finite. Calibrate again.")
        if self.size is not None:
            object.__setattr__(self, "size", Size(*self.size))
            if min(self.size) < 1:
                raise CalibrationError(f"The frame size is {self.size}. It must be positive.")

    def disparity_px_at(self, depth_m: float) -> float:
        return self.focal_px * self.baseline_m / depth_m - self.doffs_px

    def depth_m_at(self, disparity_px: float) -> float:
        """Infinite for a disparity at or beyond the horizon."""
        shift_px = disparity_px + self.doffs_px
        return self.focal_px * self.baseline_m / shift_px if shift_px > 0 else math.inf

    def for_frame(self, size: Size) -> "Rig":
        """The rig of frames of this size, which may be the calibrated ones resized."""
        if self.size is None:
            return self._placed_in(size)
        if size == self.size:
            return self
        scale_x, scale_y = size.width / self.size.width, size.height / self.size.height
        # Each side of a resized frame may have been rounded by up to a pixel.
        if abs(scale_x - scale_y) > max(1, scale_x) * (1 / self.size.width + 1 / self.size.height):
            raise CalibrationError(
                f"The calibration is for {self.size} frames, but these are {size}, which is "
                "another aspect ratio. Use the calibration of this camera mode, and do not crop."
            )
        x_px, y_px = self.principal_point_px(self.size)
        return replace(
            self,
            focal_px=self.focal_px * scale_x,
            focal_y_px=(self.focal_y_px or self.focal_px) * scale_y,
            doffs_px=self.doffs_px * scale_x,
            centre_px=((x_px + 0.5) * scale_x - 0.5, (y_px + 0.5) * scale_y - 0.5),
            size=size,
        )

    def principal_point_px(self, size: Size) -> tuple[float, float]:
        return self.centre_px or ((size.width - 1) / 2, (size.height - 1) / 2)

    def _placed_in(self, size: Size) -> "Rig":
        x_px, y_px = self.principal_point_px(size)
        if abs((x_px + 0.5 + self.doffs_px / 2) / size.width - 0.5) > _MAX_CENTRE_OFFSET_SHARE and (
            self.centre_px is not None
        ):
            raise CalibrationError(
                f"The calibration states no frame size, and its centre ({x_px:.0f}, {y_px:.0f}) "
                f"does not suit {size} frames. Use frames of the calibrated size, or give the "
                "focal length at this size and the baseline."
            )
        return replace(self, centre_px=(x_px, y_px), size=size)
