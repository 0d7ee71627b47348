"""One camera: a USB or GStreamer device through OpenCV, or a network stream through FFmpeg."""

import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgestereo.errors import BackendError, InputError
from edgestereo.formats.arrays import Array, Size
from edgestereo.runtime.sources.base import CameraFrame, SourceOptions
from edgestereo.runtime.sources.decoding import DecodedFrame, Decoder

STALL_S = 3
_OPEN_TIMEOUT_S = 5
_URL = re.compile(r"(?i)(rtsps?|https?)://")
_V4L_LINKS = Path("/dev/v4l")
_CSI_SIZE, _CSI_FPS = Size(1280, 720), 30


def is_device(name: str) -> bool:
    return bool(re.fullmatch(r"\d{1,3}|/dev/.+|(csi|gst):.*", name, re.DOTALL) or _URL.match(name))


def redacted(source: str) -> str:
    """Return a name for messages. Of a URL only the host is kept, as the rest may be secret."""
    if source.startswith("gst:"):
        return "the GStreamer pipeline"
    if not re.search(r"://|:.*@", source):
        return source
    plain = re.fullmatch(r"(\w+://)(?:[^/?#]*@)?([\w.-]+|\[[\w:]+\])(:\d+)?([/?#][^@]*)?", source)
    return f"{plain[1]}{plain[2]}{plain[3] or ''}" if plain else "the URL"


def stable_path(device: Path) -> Path:
    """Return a link that still names the camera if it is plugged in again under a new number.

    The link by port is preferred, since two cameras of one make often share their id.
    """
    links = [*sorted(_V4L_LINKS.glob("by-path/*")), *sorted(_V4L_LINKS.glob("by-id/*"))]
    same = (link for link in links if link.resolve() == device)
    return device if device.is_symlink() else next(same, device)


def choose_size(own: Size, options: SourceOptions, views: int) -> Size:
    """Return the frame size to ask of a camera that starts at `own`, and sends one view or two."""
    rig = options.rig
    # A fit, or a focal length for the frames given, says that they are not the calibrated ones.
    if options.capture_size or not rig or rig.fit or rig.focal_is_fixed:
        return options.capture_size or own
    across, down = (views, 1) if options.layout == "side-by-side" else (1, views)
    modes = (mode.size for mode in rig.modes if mode.size)
    calibrated = [Size(each.width * across, each.height * down) for each in modes]
    return own if own in calibrated or not calibrated else calibrated[0]


def csi_pipeline(source: str, options: SourceOptions, views: int = 1) -> str:
    """Return the GStreamer pipeline of a Jetson's CSI camera. Only numbers go into it."""
    if not (match := re.fullmatch(r"csi:(?://)?(\d{1,2})", source)):
        raise InputError(f"{redacted(source)!r} is not a CSI camera. Give csi:0 or csi:1.")
    width, height = choose_size(_CSI_SIZE, options, views)
    return (
        f"nvarguscamerasrc sensor-id={int(match[1])} ! video/x-raw(memory:NVMM),format=NV12,"
        f"width={width:d},height={height:d},framerate={round(options.fps or _CSI_FPS)}/1 ! "
        "nvvidconv ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR ! "
        "appsink drop=true max-buffers=1 sync=false"
    )


def make_device(name: str, options: SourceOptions, views: int = 1) -> "NetworkDevice | LocalDevice":
    if options.pixel_format and (_URL.match(name) or name.startswith(("csi:", "gst:"))):
        raise InputError("Only a USB camera has a choice of --pixel-format. Leave it out.")
    return NetworkDevice(name) if _URL.match(name) else LocalDevice(name, options, views)


class NetworkDevice:
    """`read` returns None for a damaged frame, and raises an InputError when none comes."""

    def __init__(self, url: str) -> None:
        self.name, self._url = redacted(url), url
        self._decoder: Decoder | None = None
        self._frames: Iterator[DecodedFrame | None] = iter([])

    def open(self) -> None:
        failure = f"Cannot open {self.name}. Check its address, user and password."
        scheme, _, rest = self._url.partition(":")
        self._decoder = Decoder(f"{scheme.lower()}:{rest}", failure, (_OPEN_TIMEOUT_S, STALL_S))
        self._frames = self._decoder.frames()

    def read(self) -> CameraFrame | None:
        try:
            frame = next(self._frames)
        except (StopIteration, InputError):
            raise InputError(f"No frame comes from {self.name}. Check its connection.") from None
        return frame and CameraFrame(frame.image, time.monotonic(), time.time_ns())

    def close(self) -> None:
        decoder, self._decoder = self._decoder, None
        if decoder:
            decoder.close()


class LocalDevice:
    """A USB camera or a GStreamer pipeline. It has the methods of `NetworkDevice`."""

    def __init__(self, source: str, options: SourceOptions, views: int) -> None:
        self.name, self._options, self._views = redacted(source), options, views
        self._capture = cv2.VideoCapture()
        self._target: str | int | Path = source
        if source.startswith(("csi:", "gst:")):
            if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
                raise BackendError(
                    "This OpenCV has no GStreamer. Use the system's: uninstall pip's "
                    "opencv-python packages, and make the venv with --system-site-packages."
                )
            self._target = source[4:] if source[0] == "g" else csi_pipeline(source, options, views)
            self._api = cv2.CAP_GSTREAMER
            self._hint = "Check the camera's mode, and on a Jetson that nvargus-daemon runs."
        elif sys.platform == "linux":
            self.name = f"/dev/video{int(source)}" if source.isdecimal() else source
            self._target, self._api = stable_path(Path(self.name)), cv2.CAP_V4L2
            self._hint = "Check that it is plugged in and free, and that you are in group video."
        else:
            self._target, self._api = int(source) if source.isdecimal() else source, cv2.CAP_ANY
            self._hint = "Check that it is plugged in and free."

    @property
    def _is_usb(self) -> bool:
        return self._api in (cv2.CAP_V4L2, cv2.CAP_ANY)

    def open(self) -> None:
        # OpenCV would print a pipeline with its password, and a line for each failed retry.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)
        target = str(self._target.resolve()) if isinstance(self._target, Path) else self._target
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 1000 * _OPEN_TIMEOUT_S]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000 * STALL_S]
        # Before 4.7, OpenCV refuses to open a pipeline that is given timeouts.
        if self._is_usb or tuple(map(int, cv2.__version__.split(".")[:2])) < (4, 7):
            timeouts = []
        if not self._capture.open(target, self._api, timeouts):
            raise InputError(f"Cannot open {self.name}. {self._hint}")
        if self._is_usb:
            self._choose_mode()

    def _choose_mode(self) -> None:
        options, capture = self._options, self._capture
        # The format goes first, since it decides which sizes and rates there are.
        if options.pixel_format:
            code = int.from_bytes(options.pixel_format.ljust(4).encode(), "little")
            capture.set(cv2.CAP_PROP_FOURCC, code)
            if int(capture.get(cv2.CAP_PROP_FOURCC)) != code:
                raise InputError(
                    f"{self.name} has no {options.pixel_format}. "
                    "List its modes with v4l2-ctl --list-formats-ext."
                )
        sides = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT
        own = Size(*(round(capture.get(side)) for side in sides))
        if (wanted := choose_size(own, options, self._views)) != own:
            for side, length_px in zip(sides, wanted, strict=True):
                capture.set(side, length_px)
        if options.fps:
            capture.set(cv2.CAP_PROP_FPS, options.fps)

    def read(self) -> CameraFrame | None:
        if not self._capture.grab():
            raise InputError(f"No frame comes from {self.name}. {self._hint}")
        now_s, now_ns, age_s = time.monotonic(), time.time_ns(), 0.0
        if self._api == cv2.CAP_V4L2:
            # Most drivers stamp a frame on the monotonic clock, as its transfer starts.
            stamped_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            age_s = now_s - stamped_s if 0 <= now_s - stamped_s < 1 else 0
        decoded, image = self._capture.retrieve()
        if not decoded or image is None or _ends_in_jpeg_filler(image):
            return None
        image = image if image.ndim == 2 else image[..., 2::-1]
        return CameraFrame(image, now_s - age_s, now_ns - round(age_s * 1e9))

    def close(self) -> None:
        self._capture.release()


def _ends_in_jpeg_filler(image: Array) -> bool:
    """Return whether the last blocks are the flat grey that libjpeg gives a frame cut short."""
    return bool(np.all(image[-8:, -64:] == 128))
