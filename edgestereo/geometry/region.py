"""Rectangles of a calibrated frame, which a camera may crop and scale into its frames."""

import re
from typing import NamedTuple

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size
from edgestereo.geometry.camera_model import camera_matrix

_GEOMETRY = re.compile(r"([1-9]\d{0,5})[x\u00d7]([1-9]\d{0,5})\+(\d{1,6})\+(\d{1,6})")


class Region(NamedTuple):
    """A rectangle in pixels, with (x, y) as its top-left corner."""

    width: int
    height: int
    x: float = 0
    y: float = 0

    @classmethod
    def centred(cls, size: Size, frame: Size) -> "Region":
        return cls(*size, (frame.width - size.width) / 2, (frame.height - size.height) / 2)

    def is_inside(self, frame: Size) -> bool:
        fits = self.x + self.width <= frame.width and self.y + self.height <= frame.height
        return fits and min(self.x, self.y) >= 0

    def transform(self, size: Size) -> Array:
        """Return the 3x3 matrix from the frame's pixels to this region's, resized to `size`."""
        scale_x, scale_y = size.width / self.width, size.height / self.height
        # Pixel centres are at whole numbers, so resizing also shifts the coordinates.
        shift_x = (scale_x - 1) / 2 - scale_x * self.x
        shift_y = (scale_y - 1) / 2 - scale_y * self.y
        return camera_matrix(scale_x, scale_y, shift_x, shift_y)


def parse_fit(fit: object) -> str | Region:
    """Return "resize", "crop", or the region of "WxH+X+Y". Raise CalibrationError otherwise."""
    text = "".join(str(fit).lower().split())
    if match := _GEOMETRY.fullmatch(text):
        return Region(*map(int, match.groups()))
    if text not in ("resize", "crop"):
        raise CalibrationError(
            f"The calibration's fit is {fit!r}. Give resize, crop, or a region of the calibrated "
            "frame as WxH+X+Y, such as 1280x960+180+136."
        )
    return text
