"""Saving a source's pairs: all of them, or only those that help a calibration."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, Image, Size, size_of
from edgestereo.formats.images import encode_png
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.formats.recording import Recording, RecordingCard, RecordingFullError
from edgestereo.geometry.calibration.opencv import encode_rig
from edgestereo.geometry.chessboard import BoardViews, edge_width_px, find_board
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.camera_faults import CameraFaults, sample_views
from edgestereo.runtime.health import Health, StreamStatus
from edgestereo.runtime.sinks.preview import Preview, PreviewImage, panel_size
from edgestereo.runtime.sources.base import Source, StereoFrame

log = logging.getLogger(__name__)

_GRID = Size(8, 6)
# At 640 px wide. A sharp webcam's edges are about 3 px.
_MAX_EDGE_WIDTH_PX = 4.5
_MIN_MOVE_SHARE = 0.04
_GREEN = (40, 220, 90)


class BoardPicker:
    """Picks the pairs that show a chessboard sharply, in a pose not seen before."""

    def __init__(self, board: Size) -> None:
        self._board = board
        self._kept: list[Array] = []
        self.covered = np.zeros((2, _GRID.height, _GRID.width), bool)

    @property
    def coverage_percent(self) -> float:
        return 100 * float(self.covered.mean())

    def examine(self, left: Image, right: Image) -> tuple[BoardViews | None, str | None]:
        """Return the board's corners, and the reason if the pair is rejected."""
        size, found = size_of(left), find_board(left, right, self._board)
        if found is None:
            return None, f"Show the whole {self._board} board to both cameras."
        widths_px = map(edge_width_px, (left, right), found, [self._board] * 2)
        if max(widths_px) > _MAX_EDGE_WIDTH_PX * max(1, size.width / 640):
            return found, "The board is blurred. Hold it still, and add light."
        orders = found.left, found.left[::-1]
        moves_px = (np.linalg.norm(a - b, axis=1).mean() for a in self._kept for b in orders)
        if min(moves_px, default=np.inf) < _MIN_MOVE_SHARE * np.hypot(*size):
            return found, "Move or tilt the board."
        self._kept.append(found.left)
        for covered, corners in zip(self.covered, found, strict=True):
            columns, rows = (corners / size * _GRID).astype(int).clip(0, np.subtract(_GRID, 1)).T
            covered[rows, columns] = True
        return found, None


class Capture:
    def __init__(
        self,
        source: Source,
        folder: Path,
        *,
        board: Size | None = None,
        every_s: float = 0,
        max_mb: float | None = None,
    ) -> None:
        self._source, self._every_s = source, every_s
        self.picker, self.preview = board and BoardPicker(board), Preview()
        self.recording = Recording(folder, max_mb)
        self._health, self._saved_ns, self._advice = Health(source), -np.inf, ""
        self._faults = CameraFaults()
        self._rig: Rig | None = None

    @property
    def status(self) -> StreamStatus:
        return self._health.status()

    def __str__(self) -> str:
        covered = f", {self.picker.coverage_percent:.0f}% covered" if self.picker else ""
        return f"{self.recording.added} pairs saved{covered}. {self._advice}".strip()

    def run(self, max_pairs: int | None, should_stop: Callable[[], bool]) -> None:
        """Save pairs until the source ends, the recording is full, or there are `max_pairs`."""
        try:
            with suppress(EOFError):
                while self.recording.added != max_pairs and not should_stop():
                    if pair := self._source.read():
                        self._take(pair)
        except RecordingFullError as full:
            log.warning("%s", full)

    def _take(self, pair: StereoFrame) -> None:
        left, right = to_rgb_pair(pair.left, pair.right, pair.bit_depth)
        found, wanted = None, abs(pair.timestamp_ns - self._saved_ns) >= self._every_s * 1e9
        if wanted and self.picker:
            found, refusal = self.picker.examine(left, right)
            wanted, self._advice = not refusal, refusal or ""
        if wanted:
            self._describe(pair.rig, size_of(left))
            files = {"left": encode_png(pair.left), "right": encode_png(pair.right)}
            self.recording.add(pair.timestamp_ns, files)
            self._saved_ns = pair.timestamp_ns
        problems = self._faults.find(sample_views((left, right)), pair.timestamp_ns)
        self._health.add_frame(pair.captured_s, problems)
        self._health.count_frame(problems)
        self.preview.show(lambda: self._draw(left, right, found))

    def _describe(self, rig: Rig | None, size: Size) -> None:
        """Keep the source's own rig with the pairs, if it suits them. A new rig starts a part."""
        card = RecordingCard(content="pairs", size=size, swap=self._source.options.swap)
        content = None
        if rig and rig != self._rig:
            with suppress(CalibrationError):
                content = encode_rig(rig.for_frame(size), ".yaml")
        if content and self.recording.added:
            self.recording.describe_in_part(card, content)
            log.warning("The calibration has changed, so pairs go into %s.", self.recording.folder)
        else:
            self.recording.describe(card, content)
        self._rig = rig

    def _draw(self, left: Image, right: Image, found: BoardViews | None) -> PreviewImage:
        size, panels = panel_size(left), {}
        for side, (caption, view) in enumerate({"Left view": left, "Right view": right}.items()):
            panel = panels[caption] = cv2.resize(view, size, interpolation=cv2.INTER_AREA)
            if self.picker:
                cells = self.picker.covered[side].astype(np.uint8)
                covered = cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
                panel[covered] = panel[covered] * 0.7 + np.multiply(_GREEN, 0.3)
            for x, y in found[side] * size.width / left.shape[1] if found else []:
                cv2.circle(panel, (round(x), round(y)), 3, (255, 80, 40), -1, cv2.LINE_AA)
        return PreviewImage(panels, note=str(self))

    def close(self) -> None:
        self.recording.close()
