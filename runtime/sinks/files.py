"""Writing results as maps, pictures, point clouds and rectified pairs."""

import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgestereo.errors import InputError, OutputError
from edgestereo.formats.arrays import FloatMap, Mask
from edgestereo.formats.files import read_file, write_atomically
from edgestereo.formats.images import encode_png
from edgestereo.formats.maps import (
    KITTI_STEPS_PER_PX,
    MAP_SUFFIXES,
    PNG_MAX_STEPS,
    encode_npy,
    encode_pfm,
    encode_png16,
)
from edgestereo.formats.pair_names import SIDES
from edgestereo.formats.pairs import holds_pairs, list_folder
from edgestereo.formats.point_cloud import ply_header, ply_vertices
from edgestereo.formats.recording import RIG_NAME
from edgestereo.geometry.calibration.opencv import encode_rig
from edgestereo.geometry.depth import points_from_depth
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.margins import raw_rig_with_margins
from edgestereo.runtime.picture import draw_guides, draw_picture
from edgestereo.runtime.result import DepthFilter, DepthFrame, DepthResult
from edgestereo.runtime.sinks.base import Sink

log = logging.getLogger(__name__)

SUFFIXES = {
    "disparity": MAP_SUFFIXES,
    "depth": MAP_SUFFIXES,
    "confidence": MAP_SUFFIXES,
    "too_near": (".png", ".npy"),
    "picture": (".png",),
    "cloud": (".ply",),
}
# Written only on request, as these PNG files and the rig.
RECTIFIED, _RECTIFIED_FILES = "rectified", (*SIDES, "guides")
# Saved views do not mark their margins, where a rig that applied by default would give distances.
_MARGINS_RIG_NAME = "rig-with-margins.yaml"
KINDS = (*SUFFIXES, RECTIFIED)
_PNG_STEPS = {"disparity": KITTI_STEPS_PER_PX, "depth": 1000, "confidence": PNG_MAX_STEPS}
# A run writes each pair's `too_near` just after its disparity. Ground truth has another date.
_MASK_DELAY_S = 30
_CLOUD_ROWS, _MAX_RIG_MB = 128, 10
_NO_RIG = "needs a calibration. Give --calib, or --focal-px and --baseline-m."


@dataclass
class FileSink(Sink):
    """Writes one file; a folder with a file of each kind; or, for many pairs, a folder of each."""

    target: Path
    suffixes: dict[str, str]  # by kind of output
    one_file: bool
    many_pairs: bool
    depth_filter: DepthFilter
    saved_rig: Rig | None = field(default=None, init=False)  # of the rectified views

    def paths(self, pair_name: str) -> dict[str, Path]:
        if self.one_file:
            return dict.fromkeys(self.suffixes, self.target)
        stem = f"/{pair_name}" if self.many_pairs else ""
        return {kind: self.target / f"{kind}{stem}{end}" for kind, end in self.suffixes.items()}

    def files_of_earlier_runs(self, pair_name: str) -> list[str]:
        """List the outputs in the folder that this sink will leave as they are."""
        others = {kind: ends[0] for kind, ends in SUFFIXES.items() if kind not in self.suffixes}
        paths = replace(self, suffixes=others).paths(pair_name).values()
        return [] if self.one_file else [str(path) for path in paths if path.exists()]

    def contents(self, pair_name: str, result: DepthResult) -> dict[Path, Iterator[bytes]]:
        """Return the files. Each is encoded as it is read, so only one is in memory at a time."""
        files = {path: self._parts(kind, result) for kind, path in self.paths(pair_name).items()}
        if "guides" in self.suffixes and (content := self._new_rig(pair_name, result.rig)):
            files[self.rig_path(result.rig)] = iter([content])
        return files

    def write(self, frame: DepthFrame) -> None:
        write_atomically(self.contents(frame.name, frame))

    def rig_path(self, rig: Rig | None) -> Path:
        return self.target / (_MARGINS_RIG_NAME if raw_rig_with_margins(rig) else RIG_NAME)

    def _new_rig(self, pair_name: str, rig: Rig | None) -> bytes | None:
        """Return the rig to write beside the first rectified pair. No other rig is replaced."""
        if self.saved_rig and rig:
            path = self.rig_path(self.saved_rig)
            # A rig refuses views of another size, so only a change at one size could mislead.
            if rig.size != self.saved_rig.size:
                log.warning("%s does not describe %s, which has another size.", path, pair_name)
            elif rig != self.saved_rig:
                raise OutputError(
                    f"The calibration changes at {pair_name}, and {path} cannot hold both. Give "
                    "--calib, or cut the recording there."
                )
            return None
        content = encode_rig(rig, ".yaml") if rig else None
        # It may be the user's calibration, or belong to the pairs of an earlier run.
        for path in (self.target / RIG_NAME, self.target / _MARGINS_RIG_NAME):
            if path.exists() and read_file(path, _MAX_RIG_MB, OutputError) != content:
                raise OutputError(
                    f"{path} is not the rig of these views. Choose another output folder."
                )
        self.saved_rig = rig
        return content

    def _parts(self, kind: str, result: DepthResult) -> Iterator[bytes]:
        if kind == "cloud":
            yield from encode_cloud(result, self.depth_filter)
        else:
            yield self._encode(kind, result)

    def _encode(self, kind: str, result: DepthResult) -> bytes:
        if kind in SIDES:
            return encode_png(result.left if kind == "left" else result.right)
        if kind == "guides":
            return encode_png(draw_guides(result))
        if kind == "picture":
            return encode_png(draw_picture(result, self.depth_filter))
        if kind == "too_near":
            too_near = self.depth_filter.regions(result).too_near
            return encode_mask(too_near) if self.suffixes[kind] == ".png" else encode_npy(too_near)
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
            return self.depth_filter.depth_m(result)
        if kind == "confidence":
            return result.confidence
        # A file has no `problems` to go with it, so it must not hold a wrong disparity.
        return result.disparity_px * np.float32(np.nan) if result.problems else result.disparity_px


def encode_mask(mask: Mask) -> bytes:
    return encode_png(mask.view(np.uint8) * np.uint8(255))


def encode_cloud(result: DepthResult, depth_filter: DepthFilter) -> Iterator[bytes]:
    """Yield a PLY file in parts. A whole cloud takes several times the memory of its frame."""
    assert result.rig is not None, "a cloud is only asked of a result with a rig"
    measured = np.isfinite(depth_m := depth_filter.depth_m(result))
    yield ply_header(int(np.count_nonzero(measured)))
    for top in range(0, len(depth_m), _CLOUD_ROWS):
        rows = slice(top, top + _CLOUD_ROWS)
        kept, points_m = (
            np.flatnonzero(measured[rows]),
            points_from_depth(depth_m, result.rig, rows),
        )
        # `take` is several times as fast on rows of three as indexing with the mask.
        yield ply_vertices(
            *(each.reshape(-1, 3).take(kept, 0) for each in (points_m, result.left[rows]))
        )


def open_file_sink(
    target: str,
    *,
    has_rig: bool,
    kinds: Sequence[str] = (),
    map_suffix: str | None = None,
    many_pairs: bool = False,
    depth_filter: DepthFilter | None = None,
) -> FileSink:
    """Choose the files for `target`, and refuse at once any output that could not be made."""
    path, suffix = Path(target), Path(target).suffix.lower()
    lacking = {} if has_rig else {"depth": _NO_RIG, "cloud": _NO_RIG}
    is_folder = os.path.isdir(target) or target.endswith(("/", os.sep))  # noqa: PTH112
    one_file = not is_folder and re.fullmatch(r"\.[a-z]{3,4}", suffix) is not None
    if RECTIFIED in kinds:
        _check_rectified_folder(path, one_file)
    if one_file:
        suffixes = {_single_kind(path, kinds, map_suffix, many_pairs): suffix}
    else:
        wanted = map_suffix or MAP_SUFFIXES[0]
        suffixes = {
            kind: wanted if wanted in SUFFIXES[kind] else SUFFIXES[kind][0]
            for kind in SUFFIXES
            if kind in (kinds or SUFFIXES.keys() - lacking.keys())
        } | dict.fromkeys(_RECTIFIED_FILES if RECTIFIED in kinds else (), ".png")
    for kind in suffixes.keys() & lacking.keys():
        raise InputError(f"The {kind} {lacking[kind]}")
    # One pair's disparity is often written again beside its views, and --save then asks for that.
    if "disparity" in suffixes and not one_file and (many_pairs or not kinds):
        _check_no_ground_truth(path)
    named = path.stem.lower()
    if one_file and not kinds and named in SUFFIXES.keys() - suffixes.keys():
        log.warning("%s gets the %s. For the %s, add --save %s.", path, *suffixes, named, named)
    return FileSink(path, suffixes, one_file, many_pairs, depth_filter or DepthFilter())


def _check_rectified_folder(folder: Path, one_file: bool) -> None:
    """Refuse a folder with views that would be replaced or hidden, unless they are of this kind."""
    if one_file:
        raise InputError(f"{folder} is one file, but a rectified pair is several. Name a folder.")
    *views, guides = (
        (folder / name).exists() or (folder / f"{name}.png").exists() for name in _RECTIFIED_FILES
    )
    if not guides and (any(views) or holds_pairs(folder)):
        raise OutputError(
            f"{folder} holds other views, which the rectified ones would replace or hide. Choose "
            "another output folder."
        )


def _check_no_ground_truth(folder: Path) -> None:
    """Refuse a pair folder with a disparity that no earlier run wrote."""
    if not folder.is_dir():
        return
    # A `confidence` would not tell, since depth cameras save one with their own maps.
    masks_s = {pair: path.stat().st_mtime for pair, path in _files_of_kind(folder, "too_near")}
    foreign = (
        path
        for pair, path in _files_of_kind(folder, "disparity")
        if not 0 <= masks_s.get(pair, math.inf) - path.stat().st_mtime < _MASK_DELAY_S
    )
    if (truth := next(foreign, None)) and holds_pairs(folder):
        raise OutputError(
            f"{truth} is where `eval` and `train` read this folder's ground truth, which the "
            "output would replace. Choose another output folder, or move it away."
        )


def _files_of_kind(folder: Path, kind: str) -> Iterator[tuple[str, Path]]:
    """Yield each file with its pair's name, which is empty for a single pair."""
    for entry in list_folder(folder):
        if entry.stem.lower() == kind and entry.is_file():
            yield "", entry
        elif entry.stem.lower() == kind:
            for path in filter(Path.is_file, entry.rglob("[!.]*")):
                yield str(path.relative_to(entry).with_suffix("")), path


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
