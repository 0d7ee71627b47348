"""A disk cache for what is slow to make, such as graphs and engines."""

import hashlib
import importlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from edgestereo.errors import OutputError
from edgestereo.formats.files import write_atomically

log = logging.getLogger(__name__)

_DIGEST_BYTES = hashlib.sha256().digest_size
_scratch: ContextVar[str | None] = ContextVar("scratch cache", default=None)


def cache_folder() -> Path:
    chosen = _scratch.get() or os.environ.get("EDGESTEREO_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("edgestereo"))


@contextmanager
def scratch_cache() -> Iterator[None]:
    """Use a temporary cache inside the block, for a job whose entries are never needed again."""
    with tempfile.TemporaryDirectory() as folder:
        token = _scratch.set(folder)
        try:
            yield
        finally:
            _scratch.reset(token)


@cache
def code_hash(*packages: str) -> str:
    """Return a SHA-256 of the packages' Python sources, wherever they are installed."""
    folders = [Path(importlib.import_module(name).__path__[0]) for name in packages]
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()


class CacheEntry:
    """One file: the content's SHA-256, then the content.

    `key` must hold everything that the content depends on, including a hash of its code.
    """

    def __init__(self, kind: str, *key: object) -> None:
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        self.path = cache_folder() / kind / name

    def read(self) -> bytes | None:
        """Return the content, or None if it is missing or damaged."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return content if self._digest(content) == digest else None

    def _digest(self, content: bytes) -> bytes:
        return hashlib.sha256(content).digest()

    def write(self, content: bytes) -> None:
        try:
            write_atomically({self.path: self._digest(content) + content})
        except OutputError:
            log.warning(
                "Cannot write in %s, so the next start will repeat this work. "
                "Set EDGESTEREO_CACHE_DIR to a writable folder.",
                self.path.parent,
            )

    def get(self, make: Callable[[], bytes], *, stale: bytes | None = None) -> bytes:
        """Return the content. If it is missing or `stale`, one process makes it and others wait."""
        if (content := self.read()) is not None and content != stale:
            return content
        with self._locked():
            if (content := self.read()) is None or content == stale:
                self.write(content := make())
        return content

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FileLock(self.path.with_suffix(".lock"))
        with ExitStack() as held:
            # Where no lock can be made, nothing can be written either.
            with suppress(OSError):
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    log.info("Waiting for another process that is making the same file")
                    held.enter_context(lock.acquire())
            yield
