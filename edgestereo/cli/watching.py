"""What `live` and `capture` share: a source, a preview, settings from a file, and a clean stop."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource
from rich.console import Console
from rich.live import Live
from rich.text import Text

from edgestereo.cli.options import PATH, SIZE, choice, together
from edgestereo.errors import InputError
from edgestereo.formats.settings import read_toml
from edgestereo.runtime.live.health import STARTING, StreamStatus
from edgestereo.runtime.live.pairs import Layout, SourceOptions
from edgestereo.runtime.live.preview import Preview
from edgestereo.runtime.live.window import Window
from edgestereo.runtime.result import DepthFilter

log = logging.getLogger(__name__)

_LOG_EVERY_S, _LOOK_EVERY_S = 10, 0.2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

source_options = together(
    click.argument("source"),
    click.argument("right_source", required=False),
    click.option(
        "--layout",
        type=choice(*get_args(Layout)),
        default="side-by-side",
        show_default=True,
        help="Of two views in one frame.",
    ),
    click.option("--swap", is_flag=True, help="The first view is the right camera's."),
    click.option("--capture-size", type=SIZE, help="A camera's mode: its whole frame."),
    click.option("--fps", type=float, help="A camera's rate, or the pace of a file."),
    click.option("--pixel-format", help="A USB camera's, such as MJPG or YUYV."),
    click.option("--max-skew-ms", type=float, help="Of two cameras. [default: half a frame]"),
    click.option("--frames", type=click.IntRange(1), help="Stop after so many."),
)
preview_options = together(
    click.option("--serve", is_flag=True, help="Show a page in the browser."),
    click.option("--host", default="127.0.0.1", show_default=True, help="Where the page listens."),
    click.option("--port", type=click.IntRange(0, 65535), default=8750, show_default=True),
    click.option("--window", is_flag=True, help="Show a window, where OpenCV has a GUI."),
)


def pop_source_options(given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given.pop(field.name) for field in fields(SourceOptions)}


def _setting_name(parameter: click.Parameter) -> str:
    return parameter.opts[-1].lstrip("-").replace("-", "_")


def _load_settings(context: click.Context, own: click.Parameter, path: Path | None) -> None:
    known = {_setting_name(each): each for each in context.command.params if each is not own}
    context.default_map = {}
    for key, value in (read_toml(path) if path else {}).items():
        parameter = known.get(key.lower().replace("-", "_"))
        if parameter is None or parameter.name is None or isinstance(value, dict):
            raise InputError(f"{path} has the unknown key {key}. Use the names in --help.")
        if isinstance(value, list) and isinstance(parameter, click.Argument):
            raise InputError(f"{key} in {path} is a list. Give source, and right_source.")
        values = [str(each) for each in (value if isinstance(value, list) else [value])]
        context.default_map[parameter.name] = values if parameter.multiple else ",".join(values)


def configurable(command: click.Command) -> click.Command:
    """A flag comes before EDGESTEREO_ and its name, and that before the key in a TOML file."""
    help_text = "A TOML file whose keys are these options."
    settings = {"is_eager": True, "expose_value": False, "callback": _load_settings}
    command.params.append(click.Option(["--config"], type=PATH, help=help_text, **settings))  # type: ignore[arg-type]
    for parameter in command.params:
        parameter.envvar = f"EDGESTEREO_{_setting_name(parameter).upper()}"
    return command


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM asks for a clean stop. A second one acts as usual."""
    stop = threading.Event()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: object) -> None:
        restore()
        stop.set()

    before = {number: signal.signal(number, ask_to_stop) for number in _STOP_SIGNALS}
    try:
        yield stop
    finally:
        restore()


class Watcher:
    """The status line, the page and the window."""

    def __init__(
        self,
        held: ExitStack,
        given: dict[str, Any],
        preview: Preview,
        status: Callable[[], StreamStatus],
        keep: DepthFilter,
    ) -> None:
        self._status, self._problems = status, set[str]()
        self._logged_s = self._looked_s = time.monotonic()
        self._window = held.enter_context(closing(Window(preview))) if given["window"] else None
        if given["serve"]:
            from edgestereo.runtime.live.server import Server

            held.enter_context(closing(Server(given["host"], given["port"], preview, status, keep)))
        else:
            source_of = click.get_current_context().get_parameter_source
            for name in ("host", "port"):
                if source_of(name) == ParameterSource.COMMANDLINE:
                    log.warning("--%s does nothing without --serve.", name)
        console, self._line = Console(stderr=True), None
        if console.is_terminal:
            line = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
            self._line = held.enter_context(line)

    def update(self, describe: Callable[[StreamStatus], str] = str) -> bool:
        """False once the user has closed the window."""
        now_s = time.monotonic()
        if now_s - self._looked_s < _LOOK_EVERY_S and not self._window:
            return True
        status, self._looked_s = self._status(), now_s
        for problem in {*status.problems} - self._problems - {STARTING}:
            log.warning("%s", problem)
        self._problems = {*status.problems}
        text = " ".join([describe(status), *status.problems[:1]])
        if self._line:
            self._line.update(Text(text), refresh=True)
        elif now_s - self._logged_s >= _LOG_EVERY_S:
            log.info("%s", text)
            self._logged_s = now_s
        return self._window.refresh(text) if self._window else True
