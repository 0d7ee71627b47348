"""A rig from pairs that show a chessboard."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgestereo.errors import CalibrationError, InputError
from edgestereo.formats.arrays import Array, Size, size_of
from edgestereo.formats.pairs import PairFiles
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.geometry.camera_model import CameraModel, Lens, as_numbers
from edgestereo.geometry.cameras import Camera, pose_of, rig_from_cameras
from edgestereo.geometry.chessboard import BoardViews, board_points, find_board
from edgestereo.geometry.rig import Rig, warn_of_units

log = logging.getLogger(__name__)

MIN_PAIRS, MAX_PAIRS = 5, 200
# Fewer pairs leave the third radial term free to run wild in the corners.
_PAIRS_FOR_K3 = 20
_OUTLIER_MEDIANS, _OUTLIER_FLOOR_PX, _POOR_ERROR_SHARE = 3, 0.5, 1 / 1000
_MIN_TILT_DEGREES = 10
_DIVERGED = (
    "The calibration did not converge. Capture more pairs, with the board tilted and all over the "
    "frame."
)
_PLAIN = np.eye(3), np.zeros(5)


class Calibrated(NamedTuple):
    rig: Rig
    error_px: float  # the root mean square of the reprojection, over both views
    row_error_px: float  # the median vertical distance after rectification
    used: list[str]
    dropped: dict[str, str]  # with the reason


class _Fit(NamedTuple):
    cameras: dict[int, Camera]
    errors_px: dict[str, float]
    normals: Array


def calibrate_rig(
    pairs: Iterable[PairFiles], board: Size, square_m: float, lens: Lens = "pinhole"
) -> Calibrated:
    boards, dropped, size = _find_boards(pairs, board)
    points = board_points(board, square_m)
    while True:
        if size is None or len(boards) < MIN_PAIRS:
            raise CalibrationError(
                f"A {board} board is usable in {len(boards)} of {len(boards) + len(dropped)} "
                f"pairs, and {MIN_PAIRS} are needed. --board counts inner corners, not squares. "
                "Check it, or capture more pairs."
            )
        fit = _fit(boards, points, size, lens)
        worst = max(fit.errors_px, key=fit.errors_px.__getitem__)
        usual_px = float(np.median(list(fit.errors_px.values())))
        if fit.errors_px[worst] <= max(_OUTLIER_MEDIANS * usual_px, _OUTLIER_FLOOR_PX):
            break
        dropped[worst] = f"it is off by {fit.errors_px[worst]:.1f} px; the board may have moved"
        del boards[worst]
    error_px = float(np.sqrt(np.mean(np.square(list(fit.errors_px.values())))))
    if np.degrees(np.arccos(min(1, np.abs(fit.normals @ fit.normals.T).min()))) < _MIN_TILT_DEGREES:
        raise CalibrationError(
            "The board faces the same way in every pair, which leaves the focal length unknown. "
            "Capture more pairs, with the board tilted to each side."
        )
    if fit.cameras[1].pose[0, 3] > np.abs(fit.cameras[1].pose[1:3, 3]).max():
        raise CalibrationError(
            "The left views come from the camera on the right: they are swapped. Add --swap, here "
            "and wherever this camera is used."
        )
    rig = rig_from_cameras(fit.cameras)
    warn_of_units(rig)
    if error_px > _POOR_ERROR_SHARE * max(size):
        log.warning(
            "An error of %.1f px is poor. Use a flat board, hold it still, and for a lens wider "
            "than 120 degrees give --lens fisheye.",
            error_px,
        )
    return Calibrated(rig, error_px, _row_error_px(rig, boards.values()), list(boards), dropped)


def _find_boards(
    pairs: Iterable[PairFiles], board: Size
) -> tuple[dict[str, BoardViews], dict[str, str], Size | None]:
    boards, dropped, size = {}, {}, None
    for pair in pairs:
        try:
            views = to_rgb_pair(*pair.read())
        except InputError as fault:
            dropped[pair.name] = str(fault)
            continue
        if (size := size or size_of(views[0])) != size_of(views[0]):
            raise InputError(
                f"{pair.left} is {size_of(views[0])}, and the pairs before it are {size}. "
                "Calibrate one camera mode at a time."
            )
        if found := find_board(*views, board):
            boards[pair.name] = found
        else:
            dropped[pair.name] = "the whole board was not found in both views"
    return boards, dropped, size


def _fit(boards: Mapping[str, BoardViews], points: Array, size: Size, lens: Lens) -> _Fit:
    sides = [list(side) for side in zip(*boards.values(), strict=True)]
    try:
        optics = [_fit_lens(side, points, size, lens) for side in sides]
        optics, pose = _fit_pair(optics, sides, points, size)
    except cv2.error as cause:
        raise CalibrationError(_DIVERGED) from cause
    errors_px, normals = {}, []
    for name, views in boards.items():
        _, turn, shift = cv2.solvePnP(points, optics[0].unproject(views.left), *_PLAIN)
        board_pose = pose_of(turn, shift)
        misses_px = [
            each.project(points @ placed[:3, :3].T + placed[:3, 3]) - corners
            for each, placed, corners in zip(
                optics, (board_pose, pose @ board_pose), views, strict=True
            )
        ]
        errors_px[name] = float(np.sqrt(np.square(misses_px).sum(2).mean()))
        normals.append(board_pose[:3, 2])
    cameras = {0: Camera(optics[0], size=size), 1: Camera(optics[1], pose, size)}
    return _Fit(cameras, errors_px, np.array(normals))


def _pinhole_flags(count: int) -> int:
    return cv2.CALIB_FIX_K3 if count < _PAIRS_FOR_K3 else 0


def _fit_lens(corners: list[Array], points: Array, size: Size, lens: Lens) -> CameraModel:
    count, flags = len(corners), _pinhole_flags(len(corners))
    found = cv2.calibrateCamera(
        [points] * count, corners, size, np.eye(3), np.zeros(5), flags=flags
    )
    if lens == "pinhole":
        return CameraModel(as_numbers(found[1]), as_numbers(found[2]))
    kinds = cv2.fisheye
    flags = kinds.CALIB_RECOMPUTE_EXTRINSIC | kinds.CALIB_FIX_SKEW | kinds.CALIB_FIX_K4
    flags |= kinds.CALIB_FIX_K3 * (count < _PAIRS_FOR_K3)
    given = [points[None].astype(float)] * count, [each[None].astype(float) for each in corners]
    # Its own first guess suits only a very wide lens, and the pinhole's only a narrower one.
    fits = []
    for guess in (0, kinds.CALIB_USE_INTRINSIC_GUESS):
        with suppress(cv2.error):
            fits.append(
                kinds.calibrate(*given, size, found[1].copy(), np.zeros(4), flags=flags | guess)
            )
    if not fits:
        raise CalibrationError(_DIVERGED)
    _, matrix, distortion, *_ = min(fits, key=lambda fit: np.nan_to_num(fit[0], nan=np.inf))
    return CameraModel(as_numbers(matrix), as_numbers(distortion), lens)


def _fit_pair(
    optics: list[CameraModel], sides: list[list[Array]], points: Array, size: Size
) -> tuple[list[CameraModel], Array]:
    """The right camera's pose. Pinhole lenses are refined with it; fisheye ones are held."""
    count, held = len(sides[0]), optics[0].lens == "fisheye"
    given: list[Any] = [*sides]
    given += [values for each in optics for values in (each.matrix, each.coefficients)]
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | _pinhole_flags(count)
    if held:
        # On undistorted points, the pinhole solver serves.
        given = [
            [each.unproject(corners).astype(np.float32) for corners in side]
            for each, side in zip(optics, sides, strict=True)
        ]
        given, flags = [*given, *_PLAIN, *_PLAIN], cv2.CALIB_FIX_INTRINSIC
    found = cv2.stereoCalibrate([points] * count, *given, size, flags=flags)  # type: ignore[call-overload]
    refined = [CameraModel(as_numbers(found[i]), as_numbers(found[i + 1])) for i in (1, 3)]
    return optics if held else refined, pose_of(found[5], found[6])


def _row_error_px(rig: Rig, boards: Iterable[BoardViews]) -> float:
    assert rig.optics is not None, "no fitted lens is perfect"
    left, right = rig.optics
    gaps = [left.unproject(each.left)[:, 1] - right.unproject(each.right)[:, 1] for each in boards]
    return float(np.median(np.abs(gaps))) * rig.focal_px
