"""Which files a result becomes, and their contents."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgestereo.errors import InputError, OutputError
from edgestereo.formats.arrays import FloatMap
from edgestereo.formats.images import encode_png
from edgestereo.formats.maps import (
    KITTI_STEPS_PER_PX,
    MAP_SUFFIXES,
    PNG_MAX_STEPS,
    encode_npy,
    encode_pfm,
    encode_png16,
)
from edgestereo.formats.point_cloud import encode_ply
from edgestereo.runtime.picture import draw_picture
from edgestereo.runtime.result import DepthFilter, DepthResult

SUFFIXES = {
    "disparity": MAP_SUFFIXES,
    "depth": MAP_SUFFIXES,
    "confidence": MAP_SUFFIXES,
    "picture": (".png",),
    "cloud": (".ply",),
}
_PNG_STEPS = {"disparity": KITTI_STEPS_PER_PX, "depth": 1000, "confidence": PNG_MAX_STEPS}
_NO_RIG = "needs a calibration. Give --calib, or --focal-px and --baseline-m."


@dataclass(frozen=True)
class OutputPlan:
    """One file; a folder with a file for each kind; or, for many pairs, a folder for each kind."""

    target: Path
    suffixes: dict[str, str]
    one_file: bool = False
    many_pairs: bool = False
    keep: DepthFilter = field(default_factory=DepthFilter)

    def paths(self, pair_name: str) -> dict[str, Path]:
        if self.one_file:
            return dict.fromkeys(self.suffixes, self.target)
        stem = f"/{pair_name}" if self.many_pairs else ""
        return {kind: self.target / f"{kind}{stem}{end}" for kind, end in self.suffixes.items()}

    def contents(self, pair_name: str, result: DepthResult) -> dict[Path, bytes]:
        return {path: self._encode(kind, result) for kind, path in self.paths(pair_name).items()}

    def _encode(self, kind: str, result: DepthResult) -> bytes:
        if kind == "picture":
            return encode_png(draw_picture(result, self.keep))
        if kind == "cloud":
            return encode_cloud(result, self.keep)
        values = self._map(kind, result)
        if self.suffixes[kind] != ".png":
            return encode_pfm(values) if self.suffixes[kind] == ".pfm" else encode_npy(values)
        # Far depth may become unknown, but a near object must not vanish.
        if kind == "disparity" and values.max() * KITTI_STEPS_PER_PX > PNG_MAX_STEPS:
            raise OutputError(
                f"The disparity reaches {values.max():.0f} px, and a 16-bit PNG ends at 255.99. "
                "Save it as .pfm or .npy."
            )
        return encode_png16(values, _PNG_STEPS[kind])

    def _map(self, kind: str, result: DepthResult) -> FloatMap:
        if kind == "depth":
            return self.keep.depth_m(result)
        values = result.disparity_px if kind == "disparity" else result.confidence
        assert values is not None, "the plan holds only what the model gives"
        return values


def encode_cloud(result: DepthResult, keep: DepthFilter) -> bytes:
    kept = np.flatnonzero(keep.mask(result))
    # `take` is several times as fast on rows of three as indexing with the mask.
    points_m, colours = (
        each.reshape(-1, 3).take(kept, 0) for each in (result.points_m(0), result.left)
    )
    return encode_ply(points_m, colours)


def plan_outputs(
    target: str,
    *,
    has_rig: bool,
    has_confidence: bool,
    kinds: Sequence[str] = (),
    map_suffix: str | None = None,
    many_pairs: bool = False,
    keep: DepthFilter | None = None,
) -> OutputPlan:
    """Refuses, before any work is done, what could not be written."""
    path, suffix = Path(target), Path(target).suffix.lower()
    lacking = {} if has_rig else {"depth": _NO_RIG, "cloud": _NO_RIG}
    if not has_confidence:
        lacking["confidence"] = "is not an output of this model. Use zero or zero-rt."
    is_folder = os.path.isdir(target) or target.endswith(("/", os.sep))  # noqa: PTH112
    one_file = not is_folder and re.fullmatch(r"\.[a-z]{3,4}", suffix) is not None
    if one_file:
        suffixes = {_single_kind(path, kinds, map_suffix, many_pairs): suffix}
    else:
        wanted = map_suffix or MAP_SUFFIXES[0]
        suffixes = {
            kind: wanted if wanted in SUFFIXES[kind] else SUFFIXES[kind][0]
            for kind in kinds or [each for each in SUFFIXES if each not in lacking]
        }
    for kind in suffixes.keys() & lacking.keys():
        raise InputError(f"The {kind} {lacking[kind]}")
    return OutputPlan(path, suffixes, one_file, many_pairs, keep or DepthFilter())


def _single_kind(path: Path, kinds: Sequence[str], map_suffix: str | None, many_pairs: bool) -> str:
    suffix = path.suffix.lower()
    fitting = [kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes]
    if not fitting:
        raise InputError(
            f"{path} has an unknown suffix. Use .pfm, .npy, .png or .ply, or end a folder with /."
        )
    if many_pairs or len(set(kinds)) > 1:
        raise InputError(f"{path} is one file, but there are several outputs. Name a folder.")
    if map_suffix not in (None, suffix):
        raise InputError(f"The suffix of {path} sets its format. Leave --format out.")
    kind = kinds[0] if kinds else fitting[0]
    if kind not in fitting:
        raise InputError(
            f"The {kind} cannot be a {suffix} file. Use {' or '.join(SUFFIXES[kind])}."
        )
    return kind
