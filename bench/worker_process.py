"""The sweep's side of a worker: starting its process, asking it, and ending it."""

import subprocess
import sys
import tempfile
from contextlib import suppress

from edgestereo.bench.messages import REPLY_MARK, Reply, Request, Step, Task

_COMMAND = (sys.executable, "-m", "edgestereo.bench.worker")
_EXIT_TIMEOUT_S = 5


class WorkerProcess:
    def __init__(self, task: Task) -> None:
        # A pipe that nobody reads would fill, and block the worker.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._send(task)

    def _send(self, message: Task | Request) -> None:
        # A worker that has ended left its reason in its output.
        with suppress(BrokenPipeError):
            self._requests.write(message.model_dump_json().encode() + b"\n")
            self._requests.flush()

    def ask(self, step: Step, duration_s: float = 0) -> Reply:
        """Waits for the reply. A process that dies gives one with a problem."""
        self._send(Request(step=step, duration_s=duration_s))
        for line in self._replies:
            if line.startswith(REPLY_MARK) and line.endswith(b"\n"):
                return Reply.model_validate_json(line.removeprefix(REPLY_MARK))
        status = self._process.wait()
        self._errors.seek(0)
        last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_words or "The system may have run out of memory."
        return Reply(problem=f"Its process ended with status {status}. {cause}")

    def close(self) -> None:
        """Returns once the process has ended, so that its exit disturbs no other case."""
        with suppress(BrokenPipeError):
            self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._errors.close()
