"""Deciding the RAFT-Stereo settings that its weights do not show. It needs no torch."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgestereo.errors import ModelError
from edgestereo.network.spec import MAX_ITERATIONS

log = logging.getLogger(__name__)


class StoredSettings:
    """The settings in a checkpoint, compared with its weights.

    A stored value that the weights rule out shows that the settings may be those of another run,
    such as a script's defaults. The rest are then used only where they change nothing.

    Args:
        stored: Each value that the file has for a setting, under the original's name.
        possible: For each setting, the values that the weights allow.
    """

    def __init__(
        self,
        stored: Mapping[str, Sequence[object]],
        possible: Mapping[str, Sequence[Any]],
        path: Path,
    ) -> None:
        self._path, self._iterations = path, stored.get("valid_iters", ())
        self._fitting = {
            name: [each for each in values if each in stored.get(name, ())]
            for name, values in possible.items()
        }
        self._misfits = ", ".join(
            f"{name}={repr(each)[:40]}"
            for name, values in possible.items()
            for each in stored.get(name, ())
            if each not in values
        )
        self._used: list[str] = []
        self._assumed: list[str] = []

    def decide(self, name: str, given: Any, assumed: Any) -> Any:
        """Return the user's value, or else the stored one, or else the assumed one.

        Raises:
            ModelError: The user gave none, and the file leaves a doubt between two values.
        """
        if given is not None:
            return given
        stored = self._fitting[name]
        candidates = {*stored, assumed} if self._misfits or not stored else set(stored)
        if len(candidates) > 1:
            doubt = f"its weights contradict {self._misfits}" if self._misfits else "they differ"
            raise ModelError(
                f"{self._path} stores {' and '.join(f'{name}={each}' for each in stored)}, but "
                f"{doubt}. Say which is right: `edgestereo export -o my.safetensors` with "
                f"{' or '.join(_flag(name, each) for each in sorted(candidates))}."
            )
        (value,) = candidates
        (self._used if stored else self._assumed).append(_flag(name, value))
        return value

    def iterations(self) -> int | None:
        """Return the stored count, unless it is in doubt. Any count suits the weights."""
        if self._misfits or not self._iterations:
            return None
        for count in range(1, MAX_ITERATIONS + 1):
            if all(each == count for each in self._iterations):
                self._used.append(f"--iters {count}")
                return count
        log.warning(
            "Ignoring the valid_iters of %s, which is not one number from 1 to %d.",
            *(self._path.name, MAX_ITERATIONS),
        )
        return None

    def report(self) -> None:
        """Log what was ignored, taken from the file, and assumed."""
        name = self._path.name
        if self._misfits:
            log.warning(
                "Ignoring the settings in %s: its weights contradict %s.", name, self._misfits
            )
        if self._used:
            log.info("%s records %s. Your own flags override that.", name, " ".join(self._used))
        if self._assumed:
            log.info(
                "%s does not record every option. Assuming %s, which `edgestereo export` can "
                "override.",
                *(name, " ".join(self._assumed)),
            )


def _flag(name: str, value: object) -> str:
    if name == "slow_fast_gru":
        return "--slow-fast" if value else "--no-slow-fast"
    return f"--{name.replace('_', '-')} {value}"
