import socket

import pytest

from edgestereo.runtime.health import StreamStatus
from edgestereo.runtime.sinks.preview import Preview
from edgestereo.runtime.sinks.server import make_app
from tests.live_support import banded_result


def client(problems=(), fps=10):
    (preview := Preview()).write(banded_result(problems))
    status = StreamStatus(1, 0, 0, fps, 5, 0, problems, ())
    return make_app(preview, lambda: status, ["0.0.0.0", "Robot.example"]).test_client()


def distances(page):
    return [page.get(f"/distance?x={x}&y=0.5") for x in (0.1, 0.3, 0.7, 0.9)]


def test_distance_tells_too_near_too_far_and_unknown_apart():
    assert [(each.json["state"], each.json["depth_m"]) for each in distances(client())] == [
        ("too_near", None),
        ("measured", 1),
        ("too_far", None),
        ("unknown", None),
    ]


def test_a_problem_withholds_all_but_a_current_obstacle():
    assert [each.status_code for each in distances(client(("Frozen.",)))] == [200, 503, 503, 503]
    assert {each.status_code for each in distances(client(("Stale.",), fps=0))} == {503}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((each, 200) for each in ("10.0.0.7:8750", "[::1]:80", "[::1]", "LOCALHOST:8750")),
        *((each, 200) for each in (socket.gethostname(), "robot.example.:8750")),
        *((each, 403) for each in ("site.example", "localhost.site.example", "10.0.0.7.example")),
    ],
)
def test_the_page_answers_only_to_its_own_names_on_any_interface(host, status):
    assert client().get("/frame", headers={"Host": host}).status_code == status
