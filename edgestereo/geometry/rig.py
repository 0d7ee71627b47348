"""A stereo rig, in metres and pixels."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Size, parse_size
from edgestereo.geometry.camera_model import CameraModel, as_tuple, camera_matrix
from edgestereo.geometry.field_of_view import FieldOfView, field_of_view, full_fov_matrix
from edgestereo.geometry.region import Region, parse_fit

SecondCamera = Literal["right", "below", "above"]
# From the first camera to the second, as x and y of the image.
BASELINE_DIRECTIONS: dict[SecondCamera, tuple[int, int]] = {
    "right": (1, 0),
    "below": (0, 1),
    "above": (0, -1),
}
MIN_BASELINE_M, MAX_BASELINE_M = 0.005, 5.0
# A smaller focal length is in millimetres, unless the frame is tiny too.
MIN_FOCAL_PX = 60
# A principal point further from the middle than this belongs to frames of another size.
_MAX_CENTRE_OFFSET_SHARE = 0.07
# A resize moves both coordinates alike, which a lens seldom does by this share of their values.
_MAX_CENTRE_SCALING = 0.06
_REQUIRED_NUMBERS = "focal_px", "baseline_m", "doffs_px"
_IF_UNUSUAL = "If the value is right, give --unusual-rig (unusual_rig=True in Python)."


@dataclass(frozen=True, kw_only=True)
class Rig:
    """The geometry of a rectified pair: depth is `focal_px * baseline_m / (disparity + doffs_px)`.

    "Left" is the first view and "right" the second, also in a vertical rig.

    Args:
        focal_px: The focal length along the baseline, in pixels.
        baseline_m: The distance between the cameras, in metres.
        doffs_px: How much further along the baseline the right view's principal point is.
        centre_px: The left view's principal point (x, y). Default: the middle of the frame.
        focal_y_px: The vertical focal length. Default: `focal_px`.
        focal_x_px: The horizontal focal length of a vertical rig. Default: `focal_px`.
        second_camera: `"right"` of the first one or, in a vertical rig, `"below"` or `"above"` it.
        size: The (width, height) of the calibrated frames. Default: that of the frames given.
        fit: How frames of another size are made from the calibrated ones: `"resize"`, `"crop"`
            (centred and unscaled), or a region `"WxH+X+Y"` that is then scaled to the frame.
        unusual_rig: Accept a baseline outside 5 mm to 5 m, or a focal length under 60 px.

    The other fields are set by `load_rig`.

    Raises:
        CalibrationError: A value is not finite, not positive, or evidently in another unit.
    """

    focal_px: float
    baseline_m: float
    doffs_px: float = 0.0
    centre_px: tuple[float, float] | None = None
    focal_y_px: float | None = None
    focal_x_px: float | None = None
    second_camera: SecondCamera = "right"
    size: Size | None = None
    fit: str | None = None
    unusual_rig: bool = field(default=False, repr=False, compare=False)
    # The raw left and right cameras, if the views need rectifying.
    camera_models: tuple[CameraModel, CameraModel] | None = field(default=None, repr=False)
    # The rigs of the other sensor modes that the calibration states.
    other_modes: tuple["Rig", ...] = field(default=(), repr=False)
    # The calibration's own rectified projection, which other programs rectify to.
    stated_rectification: "Rig | None" = field(default=None, repr=False)
    # With no size: the raw principal point, which rectification has not moved off centre.
    raw_centre_px: tuple[float, float] | None = field(default=None, repr=False)
    # Whether `focal_px` is in the pixels of the frames given, so that `fit` must not scale it.
    focal_is_fixed: bool = field(default=False, repr=False)
    # Whether `for_frame` is to keep the lens's whole field of view, and whether it has done so.
    full_fov: bool = field(default=False, repr=False)
    has_margins: bool = field(default=False, repr=False)
    # The raw rig that edgestereo rectified to this one.
    unrectified: "Rig | None" = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._normalise_types()
        positive = {"focal length": self.focal_px, "baseline": self.baseline_m}
        if self.focal_y_px is not None:
            positive["vertical focal length"] = self.focal_y_px
        if self.focal_x_px is not None:
            positive["horizontal focal length"] = self.focal_x_px
        for name, value in positive.items():
            if not (math.isfinite(value) and value > 0):
                raise CalibrationError(f"The {name} is {value:g}. It must be a positive number.")
        if self.second_camera not in tuple(BASELINE_DIRECTIONS):
            raise CalibrationError(
                f"The second camera is {self.second_camera!r}. Give right, below or above."
            )
        if self.focals_px[self.is_vertical] != self.focal_px:
            raise CalibrationError(
                f"focal_{'xy'[self.is_vertical]}_px differs from focal_px, which is the focal "
                f"length along the baseline. Give the other as focal_{'yx'[self.is_vertical]}_px."
            )
        if not all(map(math.isfinite, (self.doffs_px, *(self.centre_px or ())))):
            raise CalibrationError("The principal point is not finite. Calibrate again.")
        if self.size is not None and min(self.size) < 1:
            raise CalibrationError(f"The frame size is {self.size}. It must be positive.")
        if self.fit is not None:
            parse_fit(self.fit)
            if self.size is None:
                raise CalibrationError(
                    "A fit needs the size of the calibrated frames, which is not stated. Give "
                    "--calib-size WxH too (size= in Python)."
                )
        if not self.unusual_rig:
            self.check_units("Give it in metres.")

    def _normalise_types(self) -> None:
        """Take NumPy values, such as OpenCV's `T[0]`, as plain numbers, and "WxH" as a size."""
        store = partial(object.__setattr__, self)
        for name in ("focal_px", "baseline_m", "doffs_px", "focal_x_px", "focal_y_px"):
            if (value := getattr(self, name)) is not None or name in _REQUIRED_NUMBERS:
                store(name, _numbers(value, name, 1)[0])
        if self.centre_px is not None:
            store("centre_px", _numbers(self.centre_px, "centre_px", 2))
        if isinstance(size := self.size, str):
            store("size", parse_size(size))
        elif size is not None:
            store("size", Size(*(int(side) for side in _numbers(size, "size", 2))))

    def check_units(self, remedy: str, max_baseline_m: float = MAX_BASELINE_M) -> None:
        """Raise CalibrationError for a baseline or a focal length that is in the wrong unit."""
        if not MIN_BASELINE_M <= round(self.baseline_m, 9) <= max_baseline_m:
            raise CalibrationError(
                f"The baseline is {self.baseline_m:.4g} m, outside the usual {MIN_BASELINE_M:g} to "
                f"{max_baseline_m:g} m. {remedy} {_IF_UNUSUAL}"
            )
        if self.focal_px < min(MIN_FOCAL_PX, self.size.width / 4 if self.size else math.inf):
            raise CalibrationError(
                f"The focal length is {self.focal_px:.4g} px, which is too short for a lens. If it "
                f"is in mm, divide it by the pixel size in mm. {_IF_UNUSUAL}"
            )

    @property
    def is_raw(self) -> bool:
        """Whether the rig's views must be rectified before they are matched."""
        return self.camera_models is not None

    @property
    def is_vertical(self) -> bool:
        """Whether one camera is above the other, so that disparity runs along the columns."""
        return self.second_camera != "right"

    @property
    def baseline_direction(self) -> tuple[int, int]:
        """The unit vector (x, y) from the first camera to the second."""
        return BASELINE_DIRECTIONS[self.second_camera]

    @property
    def focals_px(self) -> tuple[float, float]:
        """The horizontal and the vertical focal length."""
        return self.focal_x_px or self.focal_px, self.focal_y_px or self.focal_px

    @property
    def modes(self) -> list["Rig"]:
        """One rig for each frame size that the calibration states."""
        return [replace(self, other_modes=()), *self.other_modes]

    def disparity_px_at(self, depth_m: float) -> float:
        return self.focal_px * self.baseline_m / depth_m - self.doffs_px

    def depth_m_at(self, disparity_px: float) -> float:
        """Return the depth of a disparity, which is infinite at and beyond the horizon."""
        shift_px = disparity_px + self.doffs_px
        return self.focal_px * self.baseline_m / shift_px if shift_px > 0 else math.inf

    def for_frame(self, size: Size) -> "Rig":
        """Return the rig of frames of `size`. The result is cached.

        Raises:
            CalibrationError: Neither the calibration nor `fit` says how such frames are made.
        """
        return _for_frame(self, Size(*size))

    def resized(self, size: Size) -> "Rig":
        """Return the rig for this rig's frames after they are resized to `size`."""
        if self.size is None or size == self.size:
            return self
        return self.cropped(Region(*self.size), size)

    def cropped(self, region: Region, size: Size) -> "Rig":
        """Return the rig for a region of this rig's frames, resized to `size`."""
        assert self.size is not None, "a region is part of a frame of known size"
        scale_x, scale_y = size.width / region.width, size.height / region.height
        x_px, y_px = np.subtract(self.principal_point_px(self.size), region[2:]).tolist()
        models = [each.transformed(region.transform(size)) for each in self.camera_models or ()]
        stated, (focal_x_px, focal_y_px) = self._stated(), self.focals_px
        return Rig(
            **focal_fields(focal_x_px * scale_x, focal_y_px * scale_y, self.second_camera),
            baseline_m=self.baseline_m,
            doffs_px=self.doffs_px * (scale_y if self.is_vertical else scale_x),
            centre_px=((x_px + 0.5) * scale_x - 0.5, (y_px + 0.5) * scale_y - 0.5),
            size=size,
            unusual_rig=True,  # a small frame has a short focal length
            camera_models=(models[0], models[1]) if models else None,
            stated_rectification=stated and stated.cropped(region, size),
            has_margins=self.has_margins,
        )

    def with_matrix(self, matrix: Array, **changes: Any) -> "Rig":
        """Return this rig with another 3x3 camera matrix for its left view, and other `changes`."""
        (focal_x_px, _, x_px), (_, focal_y_px, y_px), _ = matrix.tolist()
        second_camera = changes.get("second_camera", self.second_camera)
        changes |= focal_fields(focal_x_px, focal_y_px, second_camera)
        return replace(self, centre_px=(x_px, y_px), unusual_rig=True, **changes)

    def rectified(self) -> "Rig":
        """Return the rig of the views after edgestereo has rectified them."""
        other_modes = tuple(mode.rectified() for mode in self.other_modes)
        return replace(
            self,
            camera_models=None,
            stated_rectification=None,
            other_modes=other_modes,
            has_margins=False,
            unrectified=self if self.is_raw else self.unrectified,
        )

    def for_rectified_input(self) -> "Rig":
        """Return the rig of views that another program has rectified with this calibration.

        Raises:
            CalibrationError: The calibration does not say which focal length that program chose.
        """
        stated = self._stated()
        if stated is None and self.is_raw:
            raise CalibrationError(
                "The views are rectified, but the calibration holds no rectified projection, so "
                "their focal length is unknown. Give it as --focal-px (focal_px= in load_rig), in "
                "the pixels of these views. It is P1[0, 0] in the program that rectified them."
            )
        other_modes = tuple(mode.for_rectified_input() for mode in self.other_modes)
        return replace(stated or self, fit=self.fit, other_modes=other_modes)

    def _stated(self) -> "Rig | None":
        """Return `stated_rectification` with this rig's size and baseline, which users can set."""
        return self.stated_rectification and replace(
            self.stated_rectification,
            baseline_m=self.baseline_m,
            size=self.size,
            raw_centre_px=self.raw_centre_px,
        )

    def matrix(self, side: int = 0) -> Array:
        """Return the 3x3 rectified camera matrix of the left (0) or right (1) view."""
        if self.centre_px is None and self.size is None:
            raise CalibrationError("This rig has no centre. Call its for_frame(size) first.")
        x_px, y_px = self.principal_point_px(self.size or Size(0, 0))
        across_px, down_px = (side * self.doffs_px * each for each in self.baseline_direction)
        return camera_matrix(*self.focals_px, x_px + across_px, y_px + down_px)

    def projection(self, side: int = 0) -> Array:
        """Return that view's 3x4 projection matrix in metres, as OpenCV and ROS define it.

        The baseline is in the right view's Tx or, for a vertical rig, in its Ty.
        """
        shift = [-side * each * self.focal_px * self.baseline_m for each in self.baseline_direction]
        return np.column_stack([self.matrix(side), [*shift, 0]])

    def field_of_view(self) -> FieldOfView:
        """Return the angles that the lens sees, and that the rectified left view keeps."""
        if self.size is None:
            raise CalibrationError("This rig has no size. Call its for_frame(size) first.")
        models = (self.unrectified or self).camera_models
        matrix = as_tuple(self.for_frame(self.size).matrix())
        return field_of_view(matrix, self.size, models[0] if models else None)

    def principal_point_px(self, size: Size) -> tuple[float, float]:
        return self.centre_px or ((size.width - 1) / 2, (size.height - 1) / 2)

    def mean_centre_px(self) -> tuple[float, float]:
        """Return the two cameras' mean principal point, which is near the middle of a frame."""
        return self.raw_centre_px or tuple((self.matrix(0) + self.matrix(1))[:2, 2] / 2)

    def is_centred_in(self, size: Size) -> bool:
        """Whether the principal point is as near the middle of such frames as a real camera's."""
        if self.centre_px is None:
            return True
        x_px, y_px = self.mean_centre_px()
        offsets = (x_px + 0.5) / size.width - 0.5, (y_px + 0.5) / size.height - 0.5
        return bool(max(map(abs, offsets)) <= _MAX_CENTRE_OFFSET_SHARE)


def _numbers(value: Any, name: str, count: int) -> tuple[float, ...]:
    values = np.ravel(np.asarray(value, object))
    if len(values) != count or not all(isinstance(each, Real) for each in values):
        wanted = "a number" if count == 1 else "two numbers"
        raise CalibrationError(f"The rig's {name} is {value!r}. Give {wanted}.")
    return tuple(map(float, values))


def focal_fields(x_px: float, y_px: float, second_camera: SecondCamera) -> dict[str, Any]:
    """Return the fields of a `Rig` that has this horizontal and vertical focal length."""
    focal_px, focal_x_px = (x_px, None) if second_camera == "right" else (y_px, x_px)
    fields = {"focal_px": focal_px, "focal_x_px": focal_x_px, "focal_y_px": y_px}
    return fields | {"second_camera": second_camera}


@lru_cache(maxsize=32)
def _for_frame(rig: Rig, frame: Size) -> Rig:
    if rig.size is None:
        fitted = _assume_size(rig, frame)
    else:
        modes = {mode.size: replace(mode, fit=None) for mode in rig.modes if mode.size}
        fitted = _fit(modes, rig.fit and parse_fit(rig.fit), frame)
    # The cache cannot tell rigs apart by `unrectified`.
    fitted = replace(fitted, unrectified=None, full_fov=False)
    if rig.focal_is_fixed:
        focals = focal_fields(rig.focal_px, rig.focal_px, rig.second_camera)
        return replace(fitted, **focals, focal_is_fixed=False)
    if rig.full_fov and fitted.camera_models:
        matrix = full_fov_matrix(fitted.matrix(), frame, fitted.camera_models[0])
        return fitted.with_matrix(matrix, has_margins=True)
    return fitted


def _assume_size(rig: Rig, frame: Size) -> Rig:
    x_px, y_px = rig.principal_point_px(frame)
    if not rig.is_centred_in(frame) or (rig.centre_px and _looks_resized(rig, frame)):
        raise CalibrationError(
            f"The calibration states no frame size, and its centre ({x_px:.0f}, {y_px:.0f}) does "
            f"not suit {frame} frames. Give the size that it was made at as --calib-size WxH, and "
            "if these frames differ from it, --calib-fit too (size= and fit= in Python)."
        )
    return replace(rig, centre_px=(x_px, y_px), size=frame, raw_centre_px=None)


def _looks_resized(rig: Rig, frame: Size) -> bool:
    """Whether the principal point is the middle of a larger or a smaller frame of this shape."""
    sides_px = 2 * np.array(rig.mean_centre_px()) + 1
    scalings = sides_px / frame - 1
    if scalings.min() > _MAX_CENTRE_SCALING or scalings.max() < -_MAX_CENTRE_SCALING:
        return True
    # A simulator or a data sheet gives the exact middle, as 319.5 or 320, and so the size itself.
    size = Size(*(2 * (sides_px.round() // 2)).astype(int).tolist())
    is_exact = np.allclose(sides_px, sides_px.round(), rtol=0, atol=1e-3) and size.width % 8 == 0
    return is_exact and abs(size.width - frame.width) > 1 and _same_aspect(size, frame)


def _fit(modes: dict[Size, Rig], fit: str | Region | None, frame: Size) -> Rig:
    """Return the rig of `frame`, from the calibrated modes and the user's `fit`."""
    if frame in modes and not isinstance(fit, Region):
        return modes[frame]
    similar = [size for size in modes if _same_aspect(size, frame)]
    mismatch = (
        f"The calibration is for {' or '.join(map(str, modes))} frames, but each view here is "
        f"{frame}{'' if similar else ', which is another aspect ratio'}."
    )
    if not fit:
        raise CalibrationError(f"{mismatch} {_ask_for_fit(modes, frame, can_resize=bool(similar))}")
    if fit == "resize":
        regions = {size: Region(*size) for size in similar}
    else:
        regions = {s: fit if isinstance(fit, Region) else Region.centred(frame, s) for s in modes}
    rigs = [modes[s].cropped(region, frame) for s, region in regions.items() if region.is_inside(s)]
    if not rigs:
        reason = "A resize keeps the aspect ratio" if fit == "resize" else "The crop does not fit"
        raise CalibrationError(
            f"{mismatch} {reason}. Correct --calib-fit, or calibrate this camera mode."
        )
    if not all(np.allclose(each.matrix(), rigs[0].matrix()) for each in rigs):
        raise CalibrationError(
            f"{mismatch} It could be made from any of them. Name the mode with --calib-size "
            "(size= in load_rig)."
        )
    return rigs[0]


def _same_aspect(size: Size, frame: Size) -> bool:
    scale_x, scale_y = frame.width / size.width, frame.height / size.height
    # Each side of a resized frame may have been rounded by up to a pixel.
    return abs(scale_x - scale_y) <= max(1, scale_x) * (1 / size.width + 1 / size.height)


def _ask_for_fit(modes: dict[Size, Rig], frame: Size, *, can_resize: bool) -> str:
    # Programs sometimes store (height, width), or the size of both views together.
    if all(mode.is_centred_in(frame) and not mode.is_centred_in(s) for s, mode in modes.items()):
        return (
            f"Its centre suits these frames. If its stated size is wrong, give --calib-size "
            f"{frame}; otherwise give --calib-fit (size= and fit= in Python)."
        )
    resize = "resize if they are the whole picture scaled, " if can_resize else ""
    return (
        f"Say how the camera makes them, with --calib-fit (fit= in Python): {resize}crop if they "
        "are its centre unscaled, or WxH+X+Y if they are that region scaled. If a frame holds two "
        "views, check how it is split."
    )
