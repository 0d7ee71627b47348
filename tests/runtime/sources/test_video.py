import time

import av
import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.bench.mjpeg import read_counter
from tests.live_support import save_video, wall_frames
from tests.support import shifted_pair, texture

FRAMES = wall_frames()


def median_px(frame):
    return float(np.median(frame.disparity_px))


def test_a_video_loses_no_frame_however_slow_its_reader(estimator, tmp_path):
    with estimator.stream(save_video(tmp_path / "rtsp:%d a.avi", FRAMES, 8)) as stream:
        time.sleep(0.3)
        frames = list(stream)
        assert (stream.status.frames, stream.status.dropped) == (8, 0)
    assert [read_counter(each.left) for each in frames] == list(range(8))
    assert [each.timestamp_ns for each in frames] == [index * 10**8 for index in range(8)]
    assert np.array_equal(frames[1].left[8:], FRAMES[1][8:, :192])
    assert median_px(frames[0]) == pytest.approx(10, abs=0.3)


def test_two_videos_of_different_lengths_are_named(estimator, tmp_path):
    left, right = ([view] for view in shifted_pair())
    videos = save_video(tmp_path / "l.avi", left, 3), save_video(tmp_path / "r.avi", right, 2)
    with estimator.stream(*videos) as stream:
        assert [median_px(next(stream)) for _ in range(2)] == pytest.approx([10, 10], abs=0.3)
        with pytest.raises(InputError, match=r"r\.avi ends after 2 frames"):
            next(stream)


def encode(path, frames, codec, first=0):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=10, options={"g": "4", "bf": "0"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.bit_rate = "yuvj420p" if codec == "mjpeg" else "yuv420p", 10**7
        for number, image in enumerate(frames, first):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def damage(path, number, kept_share):
    with av.open(path) as container:
        packet = list(container.demux())[number]
    content, kept = bytearray(path.read_bytes()), int(kept_share * packet.size)
    content[packet.pos + kept : packet.pos + packet.size] = b"\xff" * (packet.size - kept)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "codec", "kept_share", "lost"),
    [("a.avi", "mjpeg", 0, [2]), ("a.avi", "mjpeg", 0.5, [2]), ("a.mp4", "libx264", 0, [2, 3])],
)
def test_two_videos_stay_in_step_after_a_damaged_frame(
    estimator, tmp_path, name, codec, kept_share, lost
):
    # The wall slides by 4 px a frame, so views one frame apart would read 6 or 14 px.
    wall = texture(260, 96)
    left, right = (
        encode(tmp_path / f"{x}{name}", [wall[:, x + 4 * n :][:, :192] for n in range(7)], codec)
        for x in (0, 10)
    )
    damage(right, 2, kept_share)
    with estimator.stream(left, right) as stream:
        frames = list(stream)
        assert stream.status.dropped == len(lost)
    assert [each.timestamp_ns // 10**8 for each in frames] == [n for n in range(7) if n not in lost]
    assert list(map(median_px, frames)) == pytest.approx([10] * len(frames), abs=0.3)


def test_two_avi_files_stay_in_step_after_a_damaged_header(estimator, tmp_path):
    wall = texture(260, 96)
    left, right = (
        encode(tmp_path / f"{x}.avi", [wall[:, x + 4 * n :][:, :192] for n in range(6)], "mjpeg")
        for x in (0, 10)
    )
    with av.open(right) as container, right.open("r+b") as file:
        file.seek(list(container.demux())[2].pos - 8)
        file.write(bytes(8))
    with estimator.stream(left, right) as stream:
        assert list(map(median_px, stream)) == pytest.approx([10] * 6, abs=0.3)


def test_a_video_whose_size_changes_is_refused_there(estimator, tmp_path):
    parts = [
        encode(tmp_path / f"{width}.ts", wall_frames(4, width=width), "libx264", first).read_bytes()
        for width, first in [(192, 0), (256, 4)]
    ]
    (video := tmp_path / "both.ts").write_bytes(b"".join(parts))
    with estimator.stream(video) as stream:
        assert median_px(next(stream)) == pytest.approx(10, abs=0.3)
        with pytest.raises(InputError, match="changes from 384x96 to 512x96 at frame 5"):
            list(stream)
