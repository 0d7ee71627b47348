import logging
import threading
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgestereo import BackendError, DepthEstimator, InputError, ModelError
from edgestereo.bench.mjpeg import MjpegCamera, read_counter
from edgestereo.formats.arrays import Size
from edgestereo.runtime import health
from edgestereo.runtime.sources import devices, registry
from edgestereo.runtime.sources.base import CameraFrame, SourceOptions
from edgestereo.runtime.sources.camera import CameraSource
from edgestereo.runtime.sources.devices import csi_pipeline, redacted
from edgestereo.runtime.sources.pairing import Pairing
from tests.live_support import save_video, wait_for, wall_frames
from tests.support import save, shifted_pair

FRAMES = wall_frames()


def median_px(frame):
    return float(np.median(frame.disparity_px))


@pytest.fixture
def camera():
    with closing(MjpegCamera(FRAMES, fps=60)) as opened:
        yield opened


def test_a_video_loses_no_frame_however_slow_its_reader(estimator, tmp_path):
    with estimator.stream(save_video(tmp_path / "rtsp:%d a.avi", FRAMES, 8)) as stream:
        time.sleep(0.3)
        frames = list(stream)
        assert (stream.status.frames, stream.status.dropped) == (8, 0)
    assert [read_counter(each.left) for each in frames] == list(range(8))
    assert [each.timestamp_ns for each in frames] == [index * 10**8 for index in range(8)]
    assert np.array_equal(frames[1].left[8:], FRAMES[1][8:, :192])
    assert median_px(frames[0]) == pytest.approx(10, abs=0.3)


def test_every_arrangement_of_files_gives_the_same_depth(estimator, tmp_path):
    left, right = shifted_pair()
    save(tmp_path / "left/a.png", left), save(tmp_path / "right/a.png", right)
    arrangements = [
        ([tmp_path], {}),
        ([tmp_path / "right", tmp_path / "left"], {"swap": True}),
        ([save(tmp_path / "tall.png", np.vstack([left, right]))], {"layout": "top-bottom"}),
    ]
    for sources, options in arrangements:
        with estimator.stream(*sources, **options) as stream:
            (frame,) = stream
        assert np.array_equal(frame.disparity_px, estimator.estimate(left, right).disparity_px)


def test_two_videos_of_different_lengths_are_named(estimator, tmp_path):
    left, right = ([view] for view in shifted_pair())
    videos = save_video(tmp_path / "l.avi", left, 3), save_video(tmp_path / "r.avi", right, 2)
    with estimator.stream(*videos) as stream:
        assert [median_px(next(stream)) for _ in range(2)] == pytest.approx([10, 10], abs=0.3)
        with pytest.raises(InputError, match=r"r\.avi ends after 2 frames"):
            next(stream)


def test_all_16_bit_frames_of_a_folder_share_one_scale(estimator, tmp_path):
    for name, gain in {"1": 1, "2": 16}.items():
        for side, view in zip(("left", "right"), shifted_pair(), strict=True):
            save(tmp_path / f"{side}/{name}.png", view.astype(np.uint16) * gain)
    with estimator.stream(tmp_path) as stream:
        dark, bright = (each.left.mean() for each in stream)
    assert bright / dark == pytest.approx(16, rel=0.1)


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["missing.mp4"], {}, "Cannot find missing.mp4"),
        ([__file__], {}, "no video"),
        ([__file__, "0"], {}, "a file and the other a camera"),
        (["0", "0"], {}, "give it once"),
        ([__file__], {"layout": "wide"}, "no layout"),
        ([__file__], {"fps": 0}, "frame rate"),
        (["0"], {"pixel_format": "MJPG ! x"}, "no pixel format"),
    ],
)
def test_a_source_that_cannot_be_used_is_named(estimator, sources, options, message):
    with pytest.raises(InputError, match=message):
        estimator.stream(*sources, **options)


def test_a_live_source_drops_old_frames_and_never_queues(estimator, camera):
    with estimator.stream(camera.url) as stream:
        first = read_counter(next(stream).left)
        wait_for(lambda: stream.status.frames > 10 and len(camera.sent_s) > first + 60)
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


@given(st.floats(-0.016, 0.016), st.integers(0, 2), st.sets(st.integers(4, 19), max_size=3))
def test_frames_pair_with_their_nearest_in_time(offset_s, late_frames, lost):
    left = [(n / 30, 0, CameraFrame(n, n / 30, 0)) for n in range(20)]
    right = [((n + late_frames) / 30, 1, CameraFrame(n, n / 30 + offset_s, 0)) for n in range(20)]
    pairing = Pairing(None)
    arrivals = sorted(left + [each for each in right if each[2].image not in lost])
    pairs = [pair for _, side, frame in arrivals if (pair := pairing.add(side, frame))]
    skews_s = [abs((right.image - left.image) / 30 + offset_s) for left, right in pairs]
    assert len(pairs) >= 20 - 4 - len(lost)
    assert max(skews_s) <= 0.55 / 30 + 1e-9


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

    def open(self, target, api, parameters):
        assert api == cv2.CAP_V4L2
        self.node = devices.Path(target)
        self.opened.append(self.node.name)
        return self.node.exists()

    def set(self, key, value):
        self.settings[key] = value

    def get(self, key):
        stamp_ms = 1000 * (time.monotonic() - 0.5)
        return stamp_ms if key == cv2.CAP_PROP_POS_MSEC else self.settings[key]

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


def test_a_view_that_is_frozen_or_black_and_a_stopped_network_are_problems(monkeypatch):
    clock = iter(np.arange(1, 999, 0.5).tolist())
    monkeypatch.setattr(health, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    watched, rng = health.Health(), np.random.default_rng(0)

    def problems_after(right, *, inferring=True):
        for _ in range(12):
            watched.saw(rng.integers(0, 255, (64, 64, 3), np.uint8), right())
            if inferring:
                watched.finished(next(clock))
        return " ".join(watched.status(0, []).problems)

    def noise(top):
        return lambda: rng.integers(0, top, (64, 64, 3), np.uint8)

    assert not watched.status(0, []).healthy
    assert "right view is frozen" in problems_after(lambda: FRAMES[0])
    assert "right view is black" in problems_after(noise(6))
    assert problems_after(noise(40)) == ""
    assert "No new depth" in problems_after(noise(40), inferring=False)


def test_a_fault_in_the_network_reaches_the_reader_and_closing_stops_the_stream(camera):
    def broken(_):
        raise ModelError("it broke")

    with DepthEstimator("zero-rt", backend="onnxruntime") as estimator:
        estimator.session.borrow_outputs = broken
        with pytest.raises(ModelError, match="it broke"):
            next(stream := estimator.stream(camera.url))
    assert not any(thread.is_alive() for thread in stream._threads)
