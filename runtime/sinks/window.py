"""The preview in a window of OpenCV's."""

import os
import sys

import cv2

from edgestereo.errors import BackendError
from edgestereo.runtime.picture import join_panels
from edgestereo.runtime.sinks.preview import Preview

_NAME = "edgestereo"
_QUIT_KEYS = (ord("q"), 27)


class Window:
    """Shows a preview. Only the main thread may use it."""

    def __init__(self, preview: Preview) -> None:
        self._preview, self._number, self._was_visible = preview, 0, False
        # With no screen, Qt would end the whole process.
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}:
            raise BackendError("There is no screen for a window. Use --serve instead.")
        try:
            cv2.namedWindow(_NAME, cv2.WINDOW_AUTOSIZE)
        except cv2.error as cause:
            raise BackendError(
                "This OpenCV opens no windows. Use --serve, or replace opencv-python-headless "
                "with opencv-python."
            ) from cause

    def refresh(self, title: str) -> bool:
        """Draw the newest frame. Return False once the user has closed the window."""
        number, drawn = self._preview.latest()
        if drawn and number != self._number:
            picture = join_panels(list(drawn.panels.values()), drawn.ramp, drawn.scale)
            cv2.imshow(_NAME, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
            self._number = number
        cv2.setWindowTitle(_NAME, title)
        if cv2.waitKey(1) in _QUIT_KEYS:
            return False
        # Some of OpenCV's toolkits never report a window as visible.
        visible = cv2.getWindowProperty(_NAME, cv2.WND_PROP_VISIBLE) >= 1
        closed, self._was_visible = self._was_visible and not visible, visible
        return not closed

    def close(self) -> None:
        cv2.destroyAllWindows()
