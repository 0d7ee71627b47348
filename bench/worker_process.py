"""Starting a benchmark worker's process, sending it requests, and ending it."""

import subprocess
import sys
import tempfile
from contextlib import suppress

from edgestereo.bench.messages import REPLY_PREFIX, Reply, Request, Step, WorkerConfig

_COMMAND = (sys.executable, "-m", "edgestereo.bench.worker")
_EXIT_TIMEOUT_S = 5


class WorkerProcess:
    def __init__(self, config: WorkerConfig) -> None:
        # A pipe that nobody reads would fill, and block the worker.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._send(config)

    def _send(self, message: WorkerConfig | Request) -> None:
        # If the worker has ended, `ask` finds the reason in its output.
        with suppress(BrokenPipeError):
            self._requests.write(message.model_dump_json().encode() + b"\n")
            self._requests.flush()

    def ask(self, step: Step, duration_s: float = 0) -> Reply:
        """Send a request and wait for its reply. If the process dies, the reply has a problem."""
        self._send(Request(step=step, duration_s=duration_s))
        for line in self._replies:
            if line.startswith(REPLY_PREFIX) and line.endswith(b"\n"):
                return Reply.model_validate_json(line.removeprefix(REPLY_PREFIX))
        status = self._process.wait()
        self._errors.seek(0)
        last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or "The system may have run out of memory."
        return Reply(problem=f"Its process ended with status {status}. {cause}")

    def close(self) -> None:
        """End the process and wait for it, so that its exit disturbs no other case."""
        with suppress(BrokenPipeError):
            self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._errors.close()
