"""No command lets a dependency store an id or reach the network. Each runs in an empty HOME."""

import os
import shutil
import subprocess
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest

from edgestereo.telemetry import import_without_telemetry
from tests.support import ROOT, files_under, save_labelled_pairs

PROBE = "-m", "tests.telemetry_probe"
NO_NETWORK = "unshare", "--map-root-user", "--net"
DEPTH = "depth pairs/left/0.png pairs/right/0.png -o d.npy --model {tiny_onnx}"
RECIPE = """
architecture = "zero-rt"
steps = 1
validations = 1
validation_scenes = 1
phases = [{width = 64, height = 64, batch = 2, max_disparity_px = 16}]
"""


@cache
def can_isolate():
    return shutil.which("unshare") and not subprocess.run([*NO_NETWORK, "true"]).returncode


@pytest.fixture
def run_in_empty_home(tmp_path):
    """Run Python with no inherited opt-out, proxy or sign of CI, which libraries may obey."""
    (home := tmp_path / "home").mkdir()
    save_labelled_pairs(tmp_path / "pairs", 1)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    settings = {name: os.environ[name] for name in ("PATH", "EDGESTEREO_CACHE_DIR")}
    settings |= {"HOME": str(home), "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    settings["MPLCONFIGDIR"] = str(tmp_path.parent / "font-cache")

    def run(*arguments, isolated=True, **more):
        prefix = NO_NETWORK if isolated and can_isolate() else ()
        env = settings | more | {"PROBE_ISOLATED": "1" if prefix else ""}
        command = [*prefix, sys.executable, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)

    return run


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("onnxruntime", f"{DEPTH} --backend onnxruntime"),
        ("openvino", f"{DEPTH} --backend openvino"),
        ("onnxruntime", "doctor"),
        # In each export, ONNX Runtime is first needed by another step.
        ("onnxslim", "export {tiny_onnx} -o a.onnx --size 64x64"),
        ("onnxruntime", "export {tiny_onnx} -o a.onnx --precision int8 --tolerance-px 5"),
        ("torch", "export {tiny_checkpoint} -o a.onnx"),
        ("lancedb", "retrieve index pairs -o index --model {retrieval_onnx}"),
        ("tensorboard", "train recipe.toml --threads 1 -o run"),
        ("optuna", "search --family zero-rt --trials 1 --inputs noise --threads 1 -o study"),
    ],
)
def test_a_command_stores_no_id_and_opens_no_connection(
    library, command, run_in_empty_home, request, tmp_path
):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    arguments = [
        request.getfixturevalue(word[1:-1]) if word.startswith("{") else word
        for word in command.split()
    ]
    ended = run_in_empty_home(*PROBE, *arguments)
    assert ended.returncode == 0, ended.stderr
    assert library in ended.stdout.splitlines()[-1].split()
    assert files_under(tmp_path / "home") == []


def test_fetching_imagenet_weights_asks_only_for_them(run_in_empty_home):
    if not find_spec("huggingface_hub"):
        pytest.skip("needs huggingface_hub")
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, "torch/" in self.headers["User-Agent"]))
            self.send_error(404)

        do_HEAD = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = str(server.server_port)
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "PROBE_ALLOWED_PORT": port}
        command = "export", "resnet18-lr", "-o", "a.onnx"
        ended = run_in_empty_home(*PROBE, *command, isolated=False, **hub)
        server.shutdown()
    assert "Cannot fetch" in ended.stderr
    assert set(requests) == {("/timm/resnet18.a1_in1k/resolve/main/model.safetensors", False)}


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("", "1"), ("0", "0")])
def test_the_users_own_setting_stays(given, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime.stand_in", sys)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if given is not None:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    import_without_telemetry.__wrapped__("onnxruntime.stand_in")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == expected


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("sys.addaudithook(audit); import onnxruntime", "ONNX Runtime"),
        ("sys.addaudithook(audit); import openvino_telemetry", "OpenVINO"),
        ("sys.addaudithook(audit); socket.socket().connect(own)", "socket.connect"),
        ("socket.socket().connect_ex(own); check_unroutable_packets()", "a packet with no route"),
    ],
)
def test_each_guard_of_the_probe_trips(code, refusal, run_in_empty_home):
    if "packet" in refusal and not can_isolate():
        pytest.skip("needs network namespaces")
    own = "server = socket.create_server(('', 0)); own = '127.0.0.1', server.getsockname()[1]"
    ended = run_in_empty_home("-c", f"from tests.telemetry_probe import *; {own}; {code}")
    assert f"Refused: {refusal}" in ended.stderr
