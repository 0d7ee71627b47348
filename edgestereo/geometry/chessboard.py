"""Finding a chessboard in both views."""

from typing import NamedTuple

import cv2
import numpy as np

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.formats.pixels import to_grey

_SEARCH_WIDTH_PX = 960
_FLAGS = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
_CRITERIA = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.005)
_MIN_SIDE, _MAX_SIDE = 3, 100


class BoardViews(NamedTuple):
    left: Array  # (N, 2) float32 inner corners, row by row
    right: Array


def check_board(board: Size) -> Size:
    if min(board) < _MIN_SIDE or max(board) > _MAX_SIDE:
        raise InputError(
            f"The board is {board}. Count its inner corners: {_MIN_SIDE} to {_MAX_SIDE} a side."
        )
    return board


def board_points(board: Size, square_m: float) -> Array:
    rows, columns = np.indices(board[::-1]).reshape(2, -1)
    return np.stack([columns, rows, 0 * rows], 1, dtype=np.float32) * np.float32(square_m)


def _corner_spacing_px(corners: Array, board: Size) -> float:
    grid = corners.reshape(board.height, board.width, 2)
    return min(float(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min()) for axis in (0, 1))


def find_corners(view: Image, board: Size) -> Array | None:
    grey, size = to_grey(view), size_of(view)
    if min(size) < 32:
        return None
    scale = min(1, _SEARCH_WIDTH_PX / size.width)
    small = cv2.resize(grey, None, None, scale, scale, cv2.INTER_AREA)
    found, corners = cv2.findChessboardCorners(small, board, flags=_FLAGS)
    if not found:
        return None
    corners = (corners.reshape(-1, 2) + 0.5) / scale - 0.5
    radius = int(np.clip(_corner_spacing_px(corners, board) / 3, 2, 11 / scale))
    return cv2.cornerSubPix(grey, corners, (radius, radius), (-1, -1), _CRITERIA).reshape(-1, 2)


def find_board(left: Image, right: Image, board: Size) -> BoardViews | None:
    """Return both views' corners in matching order, or None unless both show the whole board."""
    first = find_corners(left, board)
    second = None if first is None else find_corners(right, board)
    if first is None or second is None:
        return None
    # The detector may start from another corner in each view.
    grid = second.reshape(board.height, board.width, 2)
    rotations = range(0, 4, 1 if board.width == board.height else 2)
    orders = (np.rot90(grid, each).reshape(-1, 2) for each in rotations)
    return BoardViews(first, min(orders, key=lambda each: (each - first).var(0).sum()).copy())


def edge_width_px(view: Image, corners: Array, board: Size) -> float:
    """Return the width of the squares' black-to-white edges, which measures blur."""
    grey, points = to_grey(view), corners.reshape(-1, 1, 2)
    found = (
        cv2.estimateChessboardSharpness(grey, board, points, vertical=v) for v in (False, True)
    )
    return max(float(np.ravel(each[0])[0]) for each in found)
