"""A simulated network camera: MJPEG on loopback, with a counter drawn into each frame."""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import cv2
import numpy as np

from edgestereo.formats.arrays import Image

_BITS, _BIT_PX = 16, 8


def with_counter(frame: Image, count: int) -> Image:
    bits = np.array([255 * (count >> bit & 1) for bit in range(_BITS)], np.uint8)
    marked = frame.copy()
    marked[:_BIT_PX, : _BITS * _BIT_PX] = bits.repeat(_BIT_PX)[:, None]
    return marked


def read_counter(view: Image) -> int:
    bits = view[_BIT_PX // 2, _BIT_PX // 2 : _BITS * _BIT_PX : _BIT_PX, 0] > 127
    return sum(int(bit) << index for index, bit in enumerate(bits))


class MjpegCamera:
    """Serves `frames` in a loop. `sent_s[n]` is when frame n was sent, on the monotonic clock."""

    def __init__(self, frames: Sequence[Image], fps: float, port: int = 0) -> None:
        self.frames, self.counting, self.stalled = frames, True, False
        self.sent_s: list[float] = []
        self._period_s, self._closing = 1 / fps, threading.Event()
        camera = self

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                with suppress(OSError):
                    camera._send(self.connection)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/stream"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def _send(self, connection: socket.socket) -> None:
        due_s = time.monotonic()
        while not self._closing.wait(due_s - time.monotonic()):
            due_s += self._period_s
            if self.stalled:
                continue
            count = len(self.sent_s)
            self.sent_s.append(time.monotonic())
            frame = self.frames[count % len(self.frames)]
            frame = with_counter(frame, count) if self.counting else frame
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))[1].tobytes()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            connection.sendall(head.encode() + jpeg + b"\r\n")

    def close(self) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
