"""A folder of numbered frames with their timestamps, which only ever grows."""

import csv
import itertools
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from edgestereo.errors import InputError, OutputError
from edgestereo.formats.arrays import Size
from edgestereo.formats.files import check_writable, read_text, remove_unfinished, write_atomically
from edgestereo.formats.pairs import list_folder
from edgestereo.formats.records import Record, parse_stored

CARD_NAME, RIG_NAME, TIMESTAMPS_NAME = "recording.json", "rig.yaml", "timestamps.csv"
_NUMBER = re.compile(rb"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)")
_HEADINGS = b"frame,timestamp_ns\n"
_SETTING_NAMES = {
    "content": "kind of frame",
    "swap": "order of the views (--swap)",
    "steps_per_unit": "PNG scale",
    "kept": "confidence threshold or depth limit",
}
_MAX_CARD_MB, _MAX_TIMESTAMPS_MB = 1, 1000
# The year 2001. An earlier time counts from the start of a video, a simulation or a boot.
_FIRST_CLOCK_TIME_NS = 10**18


class RecordingCard(Record):
    format_version: Literal[1] = 1
    content: Literal["depth", "disparity", "pairs"]
    size: Size
    swap: bool = False  # whether the source's first view was taken as the right one
    steps_per_unit: int | None = None  # of a PNG, in a metre or a pixel
    model: str | None = None
    weights_sha256: str | None = None  # tells models of one name apart; 0.1.0 did not store it
    kept: dict[str, float | None] | None = None


class RecordingFullError(OutputError):
    """The user's own cap is reached."""


class RecordingMismatchError(OutputError):
    """The folder holds frames that were made with other settings."""


class Recording:
    """A recording that is being written. If it exists, new frames follow its last one."""

    def __init__(self, folder: Path, max_mb: float | None = None) -> None:
        # It is slow to import, and reading a recording has no use for it.
        from filelock import FileLock, Timeout

        self.root = self.folder = folder  # frames go into `folder`, which may become a part
        self.added, self._max_mb = 0, max_mb
        check_writable(folder / CARD_NAME)
        self._is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        entries = [each for each in list_folder(folder) if each.name != "lost+found"]
        if entries and folder / CARD_NAME not in entries:
            raise OutputError(f"{folder} holds other files. Record into a new folder.")
        self._lock = FileLock(folder / ".lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout as cause:
            raise OutputError(f"Another process records in {folder}. Choose another.") from cause
        self._card: RecordingCard | None = None
        self._shift_ns, self._is_first_frame, self._bytes = 0, True, 0
        # The cap covers the folder's parts too.
        for parent, _, _ in os.walk(folder):
            remove_unfinished(Path(parent))
            self._bytes += sum(each.stat().st_size for each in os.scandir(parent) if each.is_file())
        self._next = _next_number(folder)

    def describe(self, card: RecordingCard, rig: bytes | None = None) -> None:
        """Write the card and the rig, or refuse if the folder has others. Call it before `add`."""
        if card == self._card and rig is None:
            return
        card_path, rig_path = self.folder / CARD_NAME, self.folder / RIG_NAME
        if card_path.exists():
            text = read_text(card_path, _MAX_CARD_MB)
            stored = parse_stored(RecordingCard, text, card_path, OutputError)
            changed = [key for key, value in card if getattr(stored, key) != value]
            if "weights_sha256" in changed:
                changed.remove("weights_sha256")
                changed += ["model"] * bool(stored.weights_sha256 and "model" not in changed)
            if rig and rig_path.exists() and not _is_same_rig(rig_path.read_bytes(), rig):
                changed.append("rig")
            # The rig would be taken to describe the earlier pairs too.
            changed += ["rig"] * bool(rig and stored.content == "pairs" and not rig_path.exists())
            if changed:
                settings = " and ".join(_SETTING_NAMES.get(key, key) for key in changed)
                raise RecordingMismatchError(
                    f"{self.folder} holds a recording with another {settings}. "
                    "Record into a new folder."
                )
        files = {card_path: card.model_dump_json(indent=1, exclude_none=True).encode()}
        files |= {self.folder / TIMESTAMPS_NAME: _HEADINGS} | ({rig_path: rig} if rig else {})
        files = {path: content for path, content in files.items() if not path.exists()}
        write_atomically(files)
        self._card, self._bytes = card, self._bytes + sum(map(len, files.values()))

    def describe_in_part(self, card: RecordingCard, rig: bytes | None = None) -> None:
        """Like `describe`, but move on to the first subfolder `part-N` that is new or matches."""
        for number in itertools.count(1):
            self.folder = self.root / f"part-{number}" if number > 1 else self.root
            self._card = None
            with suppress(RecordingMismatchError):
                self.describe(card, rig)
                break
        self._next, self._is_first_frame = _next_number(self.folder), True

    def add(self, timestamp_ns: int, pngs: Mapping[str, bytes]) -> None:
        """Store a PNG in each subfolder that `pngs` names, and the timestamp: all, or nothing."""
        name = f"{self._next:06d}"
        if self._is_first_frame:
            self._shift_ns = self._shift_to_follow(timestamp_ns)
        line = f"{name},{timestamp_ns + self._shift_ns}\n".encode()
        files = {self.folder / kind / f"{name}.png": content for kind, content in pngs.items()}
        total = self._bytes + len(line) + sum(map(len, files.values()))
        if self._max_mb is not None and total > self._max_mb * 1e6:
            raise RecordingFullError(f"{self.root} has reached its cap of {self._max_mb:g} MB.")
        write_atomically(files)
        try:
            self._append(line)
        except OSError as cause:
            for path in files:
                path.unlink()
            raise OutputError(
                f"Cannot write in {self.folder}: {cause.strerror}. Free some space."
            ) from cause
        self._bytes, self._next, self.added = total, self._next + 1, self.added + 1
        self._is_first_frame = False

    def _shift_to_follow(self, first_ns: int) -> int:
        """Return what to add to a video's times, which start at 0, so that they follow on."""
        if first_ns > _FIRST_CLOCK_TIME_NS or not self._next:
            return 0
        times_ns = list(read_timestamps(self.folder).values())[-2:]
        if not times_ns or first_ns > times_ns[-1]:
            return 0
        return times_ns[-1] + max(times_ns[-1] - times_ns[0], 1) - first_ns

    def _append(self, line: bytes) -> None:
        with (self.folder / TIMESTAMPS_NAME).open("r+b", buffering=0) as file:
            # Lost power can leave half a line.
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            end = file.seek(start + file.read().rfind(b"\n") + 1)
            try:
                file.truncate()
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(end)
                raise

    def close(self) -> None:
        self._lock.release()
        if self._is_new and self._card is None:
            with suppress(OSError):
                (self.root / ".lock").unlink(missing_ok=True)
                self.root.rmdir()


def _is_same_rig(first: bytes, second: bytes) -> bool:
    """Compare two rig files. Each version of OpenCV spells and rounds numbers its own way."""
    one, other = (_NUMBER.split(b"".join(each.split())) for each in (first, second))
    return one[::2] == other[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-7, abs_tol=1e-9)
        for a, b in zip(one[1::2], other[1::2], strict=True)
    )


def _next_number(folder: Path) -> int:
    stems = (path.stem for path in folder.glob("*/*.png"))
    return 1 + max((int(stem) for stem in stems if stem.isdecimal()), default=-1)


def read_timestamps(folder: Path) -> dict[str, int]:
    """Read a recording's timestamps, in nanoseconds by frame name. Another folder has none."""
    path = folder / TIMESTAMPS_NAME
    if not (folder / CARD_NAME).exists() or not path.exists():
        return {}
    whole_lines = read_text(path, _MAX_TIMESTAMPS_MB).rpartition("\n")[0].splitlines()
    with suppress(ValueError, csv.Error):
        rows = list(filter(None, csv.reader(whole_lines)))[1:]
        return {f"{int(name):06d}": int(timestamp_ns) for name, timestamp_ns in rows}
    raise InputError(f"{path} has been changed. Restore it, or delete it to go without timestamps.")
