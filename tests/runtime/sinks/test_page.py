"""The page, in a real browser."""

import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from edgestereo.bench.mjpeg import MjpegCamera
from tests.live_support import QUICK, RIG, running, served_url, wall_frames

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_page()


def test_it_shows_depth_and_tells_when_it_is_stale(page, tmp_path):
    asked, errors, log = [], [], tmp_path / "log"
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    with (
        closing(MjpegCamera(wall_frames(), fps=15)) as camera,
        running("live", camera.url, *QUICK, *RIG, "--serve", "--port", 0, log=log) as process,
    ):
        page.goto(url := served_url(log))
        expect(page.locator("#state")).to_have_text("Live")
        expect(page.locator("#figures")).to_contain_text("FPS")
        expect(page.locator("#ticks span").first).to_have_text(re.compile(r"[\d.]+ m"))
        page.get_by_alt_text("Depth").hover()
        expect(page.locator("#distance")).to_have_text(re.compile(r"(4\.[89]|5\.[01])\d m"))
        with page.expect_download() as download:
            page.get_by_text("Save point cloud").click()
        assert download.value.path().read_bytes().startswith(b"ply")
        left, right = np.hsplit(camera.frames[0], 2)
        camera.frames = [np.hstack([each, right]) for each in (left, left[::-1])]
        expect(page.locator("#problems")).to_contain_text("right view is frozen")
        expect(page.locator("#state")).to_have_text("No depth")
        process.kill()
        expect(page.locator("#state")).to_have_text("Stale")
        expect(page.locator("#problems")).to_contain_text("does not answer")
    assert not errors
    assert all(each.startswith((url, "data:")) for each in asked)


def test_capture_has_the_same_preview(page, tmp_path):
    options = "--board", "9x6", "-o", tmp_path / "pairs", "--serve", "--port", 0
    with (
        closing(MjpegCamera(wall_frames(), fps=15)) as camera,
        running("capture", camera.url, *options, log=tmp_path / "log"),
    ):
        page.goto(served_url(tmp_path / "log"))
        expect(page.get_by_alt_text("Right view")).to_be_visible()
        expect(page.locator("#note")).to_contain_text("0% covered. Show the whole 9x6 board")
