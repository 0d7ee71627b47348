import itertools
import logging
import threading
import time
from contextlib import closing
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from edgestereo import BackendError, DepthEstimator, InputError, ModelError, Rig
from edgestereo.bench.mjpeg import MjpegCamera, read_counter
from edgestereo.formats.arrays import Size
from edgestereo.runtime.sources import devices, registry
from edgestereo.runtime.sources.base import SourceOptions
from edgestereo.runtime.sources.camera import CameraSource
from edgestereo.runtime.sources.devices import csi_pipeline, redacted
from tests.live_support import wait_for, wall_frames
from tests.support import shifted_pair

FRAMES = wall_frames()


def median_px(frame):
    return float(np.median(frame.disparity_px))


@pytest.fixture
def camera():
    with closing(MjpegCamera(FRAMES, fps=60)) as opened:
        yield opened


def test_a_live_source_drops_old_frames_and_never_queues(estimator, camera):
    with estimator.stream(camera.url) as stream:
        first = read_counter(next(stream).left)
        wait_for(lambda: stream.status.dropped > 10 and len(camera.sent_s) > first + 60)
        camera.stalled = True
        last, seen = wait_for(lambda: len(camera.sent_s) - 2), []
        while not seen or seen[-1] < last:
            seen.append(read_counter(next(stream).left))
        # At most one is done, one in the network, one ready and one just read.
        assert len(seen) <= 5 < stream.status.dropped
    assert not [each for each in threading.enumerate() if each.name.startswith("edgestereo")]


def test_a_camera_that_goes_and_comes_back_is_reopened_and_its_size_checked(estimator, capfd):
    camera = MjpegCamera(FRAMES, fps=30)
    url = camera.url.replace("//", "//admin:hunter2@") + "?password=hunter2"
    with estimator.stream(url) as stream:
        next(stream)
        camera.close()
        told = wait_for(lambda: stream.status.problems)
        with closing(MjpegCamera(wall_frames(height=64), 30, camera.port)):
            wait_for(lambda: "384x64 frames, not 384x96" in str(stream.status.problems))
        with closing(MjpegCamera(wall_frames(disparity_px=20), 30, camera.port)):
            wait_for(lambda: median_px(next(stream)) > 19)
            wait_for(lambda: stream.status.healthy)
    with pytest.raises(InputError, match=rf"Cannot open http://127.0.0.1:{camera.port}\. "):
        estimator.stream(url)
    assert "hunter2" not in f"{told} {capfd.readouterr()}"


def test_a_stalled_camera_is_reopened(estimator, camera, monkeypatch, caplog):
    monkeypatch.setattr(devices, "STALL_S", 1)
    caplog.set_level(logging.INFO)
    with estimator.stream(camera.url) as stream:
        next(stream)
        camera.stalled = True
        wait_for(lambda: "Retrying" in str(stream.status.problems))
        camera.stalled = False
        wait_for(lambda: "is back" in caplog.text and stream.status.healthy)


def test_two_cameras_give_one_pair(estimator):
    left, right = (MjpegCamera([view], fps=20) for view in shifted_pair())
    with closing(left), closing(right), estimator.stream(left.url, right.url) as stream:
        assert median_px(next(stream)) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://me:secret@cam.local:554/live?token=secret", "rtsp://cam.local:554"),
        ("rtsp://me:sec@ret@10.0.0.2/user=me&password=secret", "rtsp://10.0.0.2"),
        ("rtsp://me:12/secret@cam/live", "the URL"),
        ("http://cam/video?pwd=a@secret", "the URL"),
        ("rtsp:/me:secret@cam", "the URL"),
        ("gst:rtspsrc user-pw=secret ! appsink", "the GStreamer pipeline"),
    ],
)
def test_a_password_is_never_shown(url, shown):
    assert redacted(url) == shown


def test_only_numbers_reach_a_csi_pipeline(estimator):
    pipeline = csi_pipeline("csi:1", SourceOptions(capture_size=Size(1920, 1080), fps=59.9))
    assert "sensor-id=1 ! " in pipeline
    assert "width=1920,height=1080,framerate=60/1" in pipeline
    with pytest.raises(InputError, match="not a CSI camera"):
        csi_pipeline("csi:0 ! filesink location=x", SourceOptions())
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        with pytest.raises(BackendError, match="no GStreamer"):
            estimator.stream("csi:0", "csi:1")


class UsbCamera:
    """Stands in for cv2.VideoCapture on V4L2, on a node that is a file."""

    def __init__(self, opened):
        self.opened, self.settings, self.node = opened, {}, None
        self.own_mode = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480}

    def open(self, target, api, parameters):
        assert api == cv2.CAP_V4L2
        self.node = devices.Path(target)
        self.opened.append(self.node.name)
        return self.node.exists()

    def set(self, key, value):
        self.settings[key] = value

    def get(self, key):
        stamp_ms = 1000 * (time.monotonic() - 0.5)
        return stamp_ms if key == cv2.CAP_PROP_POS_MSEC else (self.own_mode | self.settings)[key]

    def grab(self):
        time.sleep(0.02)
        assert list(self.settings)[:2] == [cv2.CAP_PROP_FOURCC, cv2.CAP_PROP_FRAME_WIDTH]
        return self.node.exists()

    def retrieve(self):
        return True, FRAMES[0]

    def release(self):
        self.settings = {}


def test_a_usb_camera_is_found_again_under_another_number(estimator, tmp_path, monkeypatch):
    opened, link = [], tmp_path / "by-path/usb-0:1-video-index0"
    monkeypatch.setattr(cv2, "VideoCapture", lambda: UsbCamera(opened))
    monkeypatch.setattr(devices, "_V4L_LINKS", tmp_path)
    monkeypatch.setattr(registry, "find_source", lambda _: CameraSource)
    link.parent.mkdir()

    def plug(name):
        (tmp_path / name).touch()
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / name)

    plug("video0")
    with pytest.raises(InputError, match="sends 384x96 frames, not 2560x720"):
        estimator.stream(tmp_path / "video0", pixel_format="mjpeg", capture_size="2560x720")
    with estimator.stream(
        tmp_path / "video0", pixel_format="YUYV", capture_size="384x96"
    ) as stream:
        assert next(stream).latency_ms > 500
        (tmp_path / "video0").unlink()
        wait_for(lambda: "Retrying" in str(stream.status.problems))
        plug("video2")
        wait_for(lambda: opened[-1] == "video2" and stream.status.healthy)


def rig_of(width, height, **details):
    return Rig(focal_px=500, baseline_m=0.1, size=(width, height), **details)


@pytest.mark.parametrize(
    ("options", "cameras", "asked"),
    [
        ({"rig": rig_of(800, 600)}, 1, [1600, 600]),
        ({"rig": rig_of(800, 600), "layout": "top-bottom"}, 1, [800, 1200]),
        ({"rig": rig_of(800, 600)}, 2, [800, 600]),
        ({"rig": rig_of(800, 600), "capture_size": "384x96"}, 1, [384, 96]),
        ({"rig": rig_of(800, 600, fit="resize")}, 2, []),
        ({"rig": rig_of(800, 600, other_modes=(rig_of(640, 480),))}, 2, []),
        ({"rig": Rig(focal_px=500, baseline_m=0.1)}, 1, []),
    ],
)
def test_a_camera_is_asked_for_the_calibrated_size(options, cameras, asked, monkeypatch):
    usb = UsbCamera([])
    usb.open = usb.grab = lambda *_: True
    usb.release = lambda: None
    monkeypatch.setattr(cv2, "VideoCapture", lambda: usb)
    options = SourceOptions(**options)
    CameraSource(["0", "2"][:cameras], options).close()
    assert list(usb.settings.values()) == asked
    if asked:
        assert "width={},height={},".format(*asked) in csi_pipeline("csi:0", options, 3 - cameras)


@pytest.mark.parametrize(("version", "count"), [("4.5.4", 0), ("4.6.0", 0), ("4.10.0", 4)])
def test_only_an_opencv_that_takes_timeouts_is_given_them(version, count, monkeypatch):
    monkeypatch.setattr(cv2, "__version__", version)
    monkeypatch.setattr(cv2, "VideoCapture", lambda: capture)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    capture = Mock()
    devices.make_device("csi:0", SourceOptions(), 1).open()
    assert len(capture.open.call_args.args[2]) == count


def test_a_fault_in_the_network_reaches_the_reader_and_closing_stops_the_stream(camera):
    def broken(_):
        raise ModelError("it broke")

    with DepthEstimator("zero-rt", backend="onnxruntime") as estimator:
        estimator.session.borrow_outputs = broken
        with pytest.raises(ModelError, match="it broke"):
            next(stream := estimator.stream(camera.url))
    assert not any(thread.is_alive() for thread in stream._threads)


def test_a_truncated_mjpeg_frame_is_dropped(estimator, camera, monkeypatch):
    encode, turn = cv2.imencode, itertools.count()

    def cut_every_other(*arguments):
        content = encode(*arguments)[1]
        return True, content[: len(content) // 2] if next(turn) % 2 else content

    monkeypatch.setattr(cv2, "imencode", cut_every_other)
    with estimator.stream(camera.url) as stream:
        for frame in itertools.islice(stream, 10):
            assert frame.left[-8:].std() > 20


def test_a_usb_frame_with_a_grey_remainder_is_dropped(monkeypatch):
    whole = cv2.imencode(".jpg", FRAMES[0])[1].tobytes()
    cut = whole[: len(whole) // 2] + whole[-2:]
    images = (
        cv2.imdecode(np.frombuffer(each, np.uint8), cv2.IMREAD_COLOR) for each in (cut, whole)
    )
    capture = Mock(retrieve=lambda: (True, next(images)), get=lambda _: 0)
    monkeypatch.setattr(cv2, "VideoCapture", lambda: capture)
    device = devices.make_device("0", SourceOptions())
    assert device.read() is None
    assert device.read().image.shape == FRAMES[0].shape


def test_a_camera_whose_size_changes_in_mid_stream_gives_no_more_depth(estimator, camera):
    with estimator.stream(camera.url) as stream:
        next(stream)
        camera.frames = wall_frames(width=256)
        wait_for(lambda: "512x96 frames, not 384x96" in str(stream.status.problems))
        while frame := stream.poll():
            assert median_px(frame) == pytest.approx(10, abs=0.3)
