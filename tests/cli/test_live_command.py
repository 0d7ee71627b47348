import csv
import io
import json
import resource
import signal
import socket
from contextlib import closing

import cv2
import numpy as np
import pytest
from plyfile import PlyData

from edgestereo import load_rig
from edgestereo.bench.mjpeg import MjpegCamera
from edgestereo.formats.images import read_image
from edgestereo.formats.recording import read_timestamps
from tests.live_support import (
    QUICK,
    RIG,
    fetch,
    health,
    running,
    save_video,
    served_url,
    wait_for,
    wall_frames,
)
from tests.support import fail, files_under, invoke, succeed, succeed_json

FRAMES = wall_frames()


@pytest.fixture
def video(tmp_path):
    return save_video(tmp_path / "pairs.avi", FRAMES, 4)


@pytest.fixture
def camera():
    with closing(MjpegCamera(FRAMES, fps=20)) as opened:
        yield opened


def recorded(folder, kind="depth"):
    """Every frame that has a timestamp is readable, and no other file is there."""
    with (folder / "timestamps.csv").open() as file:
        names = [f"{row['frame']}.png" for row in csv.DictReader(file)]
    assert files_under(folder / kind) == names
    return [read_image(folder / kind / name) for name in names]


def test_a_recording_holds_millimetres_timestamps_and_the_rig(video, tmp_path):
    report = succeed_json("live", video, *QUICK, *RIG, "--record", out := tmp_path / "out")
    assert (report["frames"], report["recorded"], report["dropped"]) == (4, 4, 0)
    depth_mm = recorded(out)[0]
    assert depth_mm.dtype == np.uint16
    assert np.median(depth_mm) == pytest.approx(5000, rel=0.03)
    assert (out / "timestamps.csv").read_text().splitlines()[2] == "000001,100000000"
    assert (load_rig(out).baseline_m, load_rig(out).size) == (pytest.approx(0.1), (192, 96))


def test_the_confidence_threshold_and_the_range_mask_the_output(video, tmp_path):
    def known(*options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        succeed("live", video, *QUICK, *RIG, "--frames", 1, "--record", folder, *options)
        return recorded(folder)[0] > 0

    assert (
        known("--min-confidence", 0.99).mean()
        < known().mean()
        < known("--min-confidence", 0).mean()
    )
    assert known("--max-depth-m", 4).mean() < 0.05
    assert known("--min-depth-m", 6).mean() < 0.05
    newest = max(tmp_path.glob("[0-9]"))
    assert np.mean(recorded(newest, "too_near")[0] == 255) > 0.8
    assert "needs a rig" in fail("live", video, *QUICK, "--max-depth-m", 4)


def test_a_recording_is_continued_and_never_overwritten_or_mixed(video, tmp_path):
    options = video, *QUICK, "--frames", 2, "--record", tmp_path / "out"
    succeed("live", *options)
    first = recorded(tmp_path / "out", "disparity")
    assert np.median(first[0]) / 16 == pytest.approx(10, abs=0.3)
    with (tmp_path / "out/timestamps.csv").open("a") as file:
        file.write("0000")
    succeed("live", *options)
    assert len(recorded(tmp_path / "out", "disparity")) == 4
    assert list(read_timestamps(tmp_path / "out").values()) == [n * 10**8 for n in range(4)]
    assert "another kind of frame" in fail("live", *options, *RIG)
    assert "another order" in fail("live", *options, "--swap")
    assert "holds other files" in fail("live", video, *QUICK, "--record", tmp_path)


def test_a_service_records_another_model_or_setting_into_a_part(video, camera, tmp_path):
    out = tmp_path / "out"

    def serve(*options):
        page = "--serve", "--port", 0, "--frames", 1
        return succeed_json("live", video, *QUICK, *RIG, "--record", out, *page, *options)

    serve()
    before = {name: (out / name).read_bytes() for name in files_under(out)}
    serve("--model", "zero")
    serve("--model", "zero")
    succeed("live", camera.url, *QUICK, "--record", out, "--frames", 1)
    assert before == {name: (out / name).read_bytes() for name in before}
    assert len(recorded(out)) == len(recorded(out / "part-3", "disparity")) == 1
    assert np.median(recorded(out / "part-2")[1]) == pytest.approx(5000, rel=0.03)
    assert json.loads((out / "part-2/recording.json").read_text())["model"] == "zero"
    serve()
    assert len(recorded(out)) == 2
    total_mb = sum((out / name).stat().st_size for name in files_under(out)) / 1e6
    assert serve("--record-max-mb", total_mb + 0.0001)["recorded"] == 0


def test_other_weights_under_the_same_name_are_not_mixed_in(video, tmp_path):
    options = "live", video, *QUICK, "--frames", 1, "--record", tmp_path / "out"
    succeed(*options)
    card = json.loads((path := tmp_path / "out/recording.json").read_text())
    path.write_text(json.dumps(card | {"weights_sha256": card["weights_sha256"][::-1]}))
    assert "with another model. " in fail(*options)


@pytest.mark.parametrize("cause", ["reached its cap", "File too large"])
def test_a_service_keeps_its_depth_and_warns_when_it_cannot_record(camera, tmp_path, cause):
    log, options = tmp_path / "log", ["--record", tmp_path / "out", "--serve", "--port", 0]
    options += ["--record-max-mb", 0.002] * (cause == "reached its cap")

    def fill():
        if cause == "File too large":
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    with running("live", camera.url, *QUICK, *RIG, *options, log=log, preexec_fn=fill):
        url = served_url(log)
        (warning,) = wait_for(lambda: health(url)["warnings"])
        assert warning.endswith("Recording has stopped.")
        assert cause in warning
        before = health(url)["frames"]
        wait_for(lambda: (now := health(url))["frames"] > before and now["healthy"])
        assert fetch(f"{url}distance?x=0.6&y=0.5")[0] == 200


def test_a_recording_stays_under_its_cap(video, tmp_path):
    succeed("live", video, *QUICK, *RIG, "--frames", 2, "--record", tmp_path / "two")
    cap = sum(each.stat().st_size for each in (tmp_path / "two").rglob("*.*")) + 100
    options = "--record", tmp_path / "out", "--record-max-mb", cap / 1e6
    assert "reached its cap" in succeed("live", video, *QUICK, *RIG, *options).stderr
    assert len(recorded(tmp_path / "out")) == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly(camera, tmp_path, stop):
    out, log = tmp_path / "out", tmp_path / "log"
    with running("live", camera.url, *QUICK, *RIG, "--record", out, log=log) as process:
        wait_for((out / "depth/000003.png").exists)
        process.send_signal(stop)
        assert process.wait(60) == 0, log.read_text()
    assert f"recorded {len(recorded(out))} in" in log.read_text()


def test_a_disk_that_fills_ends_it_cleanly(camera, tmp_path):
    """A limit on each file's size fails a write halfway, as a full disk does."""
    out, log, limit = tmp_path / "out", tmp_path / "log", 100_000
    options = camera.url, *QUICK, *RIG, "--record", out
    succeed("live", *options, "--frames", 1)
    timestamps = (out / "timestamps.csv").read_text()
    (out / "timestamps.csv").write_text(timestamps.ljust(limit - 60, "\n"))

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    with running("live", *options, log=log, preexec_fn=fill) as process:
        assert process.wait(120) == 1
    assert log.read_text().splitlines()[-1].endswith("Free some space.")
    assert len(recorded(out)) == 3


def test_the_routes_of_the_page(camera, tmp_path):
    log = tmp_path / "log"
    with running("live", camera.url, *QUICK, *RIG, "--serve", "--port", 0, log=log):
        url = served_url(log)
        assert url.startswith("http://127.0.0.1:")
        wait_for(lambda: health(url)["healthy"])
        port = int(url.rstrip("/").rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as never_reads:
            never_reads.sendall(b"GET /cloud.ply HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
            before = health(url)["frames"]
            wait_for(lambda: health(url)["frames"] > before + 10)
        found = json.loads(fetch(f"{url}distance?x=0.6&y=0.5")[1])
        assert found["depth_m"] == pytest.approx(5, rel=0.05)
        status, refusal = fetch(f"{url}distance?x=nan&y=2")
        assert (status, json.loads(refusal)) == (400, {"error": "Give x and y from 0 to 1."})
        points = PlyData.read(io.BytesIO(fetch(f"{url}cloud.ply")[1]))["vertex"]
        assert np.median(points["z"]) == pytest.approx(5, rel=0.03)
        assert "Choose another --port" in fail(
            "live", camera.url, *QUICK, "--serve", "--port", port
        )
        camera.frames, camera.counting = [FRAMES[0] * 0], False
        wait_for(lambda: "view is black" in str(health(url)["problems"]))
        assert {fetch(url + route)[0] for route in ("distance?x=0&y=0", "cloud.ply")} == {503}


def test_options_come_from_flags_then_the_environment_then_a_file(video, tmp_path, monkeypatch):
    (config := tmp_path / "live.toml").write_text(
        f"source = '{video}'\nmodel = 'zero-rt'\nbackend = 'onnxruntime'\nframes = 1\n"
        "max-disparity = 100\nswap = false\njson = true\n"
    )

    def frames(*options):
        return json.loads(succeed("live", *options).stdout)["frames"]

    assert frames("--config", config) == 1
    monkeypatch.setenv("EDGESTEREO_CONFIG", str(config))
    monkeypatch.setenv("EDGESTEREO_FRAMES", "2")
    assert (frames(), frames("--frames", 3)) == (2, 3)
    config.write_text("framez = 1")
    assert "unknown key framez" in fail("live")


def test_swapped_views_are_recorded_with_no_depth(tmp_path):
    video = save_video(tmp_path / "pairs.avi", wall_frames(width=320, height=240), 2)
    ended = invoke("live", video, *QUICK, *RIG, "--swap", "--record", tmp_path / "out")
    assert (ended.exit_code, "2 with no depth" in ended.stdout) == (1, True)
    assert "No frame had a distance. The views look swapped" in ended.stderr
    assert [each.any() for each in recorded(tmp_path / "out")] == [False, False]
    assert "Warning" not in succeed("live", video, *QUICK).stderr
    fail("live", "missing.mp4", *QUICK, "--record", tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_a_port_with_no_page_is_warned_of_unless_an_image_set_it(video, monkeypatch):
    assert "without --serve" in succeed("live", video, *QUICK, "--port", 9000).stderr
    monkeypatch.setenv("EDGESTEREO_PORT", "9000")
    assert "without --serve" not in succeed("live", video, *QUICK).stderr


def test_a_window_shows_both_panels_until_q_is_pressed(video, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    assert "Use --serve" in fail("live", video, *QUICK, "--window")
    shown = []
    monkeypatch.setenv("DISPLAY", "simulated")
    for name in ("namedWindow", "setWindowTitle", "destroyAllWindows", "getWindowProperty"):
        monkeypatch.setattr(cv2, name, lambda *_: 1)
    monkeypatch.setattr(cv2, "imshow", lambda _, picture: shown.append(picture))
    monkeypatch.setattr(cv2, "waitKey", lambda _: ord("q") if shown else -1)
    assert succeed_json("live", video, *QUICK, "--window")["frames"] == 1
    assert np.array_equal(shown[0][8:96, :192, ::-1], FRAMES[0][8:, :192])


def test_capture_saves_pairs_without_loss_that_live_replays_with_their_times(
    video, tmp_path, estimator
):
    report = succeed_json("capture", video, "--every-s", 0.15, "-o", out := tmp_path / "out")
    assert report["pairs"] == 2
    assert np.array_equal(recorded(out, "right")[1], FRAMES[0][:, 192:])
    with estimator.stream(out) as stream:
        assert [each.timestamp_ns for each in stream] == [0, 2 * 10**8]
    assert "another order" in fail("capture", video, "--swap", "-o", out)
