"""Pausing and looping a stream."""

import itertools
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.bench.mjpeg import MjpegCamera
from edgestereo.runtime import health
from tests.live_support import QUICK, save_video, wait_for, wall_frames
from tests.support import files_under, save, shifted_pair, succeed_json


def test_a_loop_replays_every_frame_with_no_fault(estimator, tmp_path):
    # One frame with a time repeats both its views and its timestamp, as a frozen camera does.
    for side, view in zip(("left", "right"), shifted_pair(), strict=True):
        save(tmp_path / f"{side}/1403715273262142976.png", view)
    with estimator.stream(tmp_path) as stream:
        stream.looping = True
        frames = list(itertools.islice(stream, 3))
        stream.looping = False
        assert not list(stream)
    assert [(e.is_replay, e.problems) for e in frames] == [(False, ()), (True, ()), (True, ())]
    assert np.array_equal(frames[0].disparity_px, frames[2].disparity_px)


def test_a_loop_records_each_frame_once(tmp_path):
    video = save_video(tmp_path / "a.mkv", wall_frames(), 2)
    options = "--loop", "--record", tmp_path / "out", "--serve", "--port", 0, "--frames", 5
    report = succeed_json("live", video, *options, *QUICK)
    assert (report["frames"], report["recorded"], report["withheld"]) == (5, 2, 0)
    assert files_under(tmp_path / "out/disparity") == ["000000.png", "000001.png"]


def test_frames_that_were_made_ahead_are_not_counted(estimator, tmp_path):
    for number in range(4):
        for swapped_side, view in zip(("right", "left"), shifted_pair(), strict=True):
            save(tmp_path / f"{swapped_side}/{number}.png", view)
    with estimator.stream(tmp_path) as stream:
        next(stream)
        wait_for(lambda: stream.status.fps)  # it has a rate once a second frame is made
        assert (stream.status.frames, stream.status.withheld) == (1, 1)


def test_a_pause_is_healthy_and_loses_no_frame(estimator, tmp_path, monkeypatch):
    with estimator.stream(save_video(tmp_path / "a.mkv", wall_frames(), 5)) as stream:
        first = next(stream)
        stream.paused = True
        assert stream.poll() is None
        clock = health.time.monotonic
        monkeypatch.setattr(health, "time", Mock(monotonic=lambda: clock() + 3600))
        assert (stream.status.paused, stream.status.problems) == (True, ())
        stream.paused = False
        assert (stream.status.paused, stream.status.problems) == (False, ())
        assert [e.timestamp_ns // 10**8 for e in (first, *stream)] == [0, 1, 2, 3, 4]
        monkeypatch.setattr(health, "time", Mock(monotonic=lambda: clock() + 7200))
        assert stream.status.problems == ("No new depth is being made.",)


def test_a_camera_neither_pauses_nor_loops(estimator):
    with (
        closing(MjpegCamera(wall_frames(), fps=15)) as camera,
        estimator.stream(camera.url) as stream,
    ):
        for name in "paused", "looping":
            with pytest.raises(InputError, match="Only a file"):
                setattr(stream, name, True)
        assert not stream.paused
