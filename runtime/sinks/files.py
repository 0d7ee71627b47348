"""Writing results as maps, pictures, point clouds and rectified pairs."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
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
from edgestereo.formats.output_list import OutputList
from edgestereo.formats.pair_names import SIDES
from edgestereo.formats.point_cloud import ply_header, ply_vertices
from edgestereo.formats.recording import RIG_NAME
from edgestereo.geometry.calibration.opencv import encode_rig
from edgestereo.geometry.depth import points_from_depth
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.margins import raw_rig_with_margins
from edgestereo.runtime.picture import draw_guides, draw_picture
from edgestereo.runtime.result import DepthFilter, DepthFrame, DepthResult
from edgestereo.runtime.sinks.base import Sink
from edgestereo.runtime.sinks.output_folder import (
    RECTIFIED_FILES,
    check_no_other_views,
    check_only_earlier_outputs,
    holds_source_data,
)

log = logging.getLogger(__name__)

SUFFIXES = {
    "disparity": MAP_SUFFIXES,
    "depth": MAP_SUFFIXES,
    "confidence": MAP_SUFFIXES,
    "too_near": (".png", ".npy"),
    "picture": (".png",),
    "cloud": (".ply",),
}
# Written only on request, as a PNG for each of `RECTIFIED_FILES`, and the rig.
RECTIFIED = "rectified"
# Saved views do not mark their margins, where a rig that applied by default would give distances.
_MARGINS_RIG_NAME = "rig-with-margins.yaml"
KINDS = (*SUFFIXES, RECTIFIED)
_PNG_STEPS = {"disparity": KITTI_STEPS_PER_PX, "depth": 1000, "confidence": PNG_MAX_STEPS}
_CLOUD_ROWS, _MAX_RIG_MB = 128, 10
_NO_RIG = "output needs a calibration. Give --calib, or --focal-px and --baseline-m."


@dataclass
class FileSink(Sink):
    """Writes one file; a folder with a file of each kind; or, for many pairs, a folder of each."""

    target: Path
    suffixes: dict[str, str]  # by kind of output
    one_file: bool
    many_pairs: bool
    depth_filter: DepthFilter
    output_list: OutputList | None = None  # kept in a folder that also holds views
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

    def save(
        self, pair_name: str, result: DepthResult, other_files: Mapping[Path, bytes] | None = None
    ) -> list[Path]:
        """Write a pair's outputs and the other files, all or none. Return their paths."""
        # Each is encoded as it is written, so only one is in memory at a time.
        paths = self.paths(pair_name)
        files = {path: self._parts(kind, result) for kind, path in paths.items()}
        if "guides" in self.suffixes and (content := self._new_rig(pair_name, result.rig)):
            files[self.rig_path(result.rig)] = iter([content])
        files |= {path: iter([content]) for path, content in (other_files or {}).items()}
        write_atomically(files)
        if self.output_list:
            self.output_list.add(paths[kind] for kind in paths.keys() & SUFFIXES.keys())
        return list(files)

    def write(self, frame: DepthFrame) -> None:
        self.save(frame.name, frame)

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
    inputs: Sequence[Path] = (),
) -> FileSink:
    """Choose the files for `target`, and refuse at once any output that could not be made.

    In a folder with pairs or `inputs`, only earlier outputs are replaced.
    """
    path, suffix = Path(target), Path(target).suffix.lower()
    lacking = {} if has_rig else {"depth": _NO_RIG, "cloud": _NO_RIG}
    is_folder = os.path.isdir(target) or target.endswith(("/", os.sep))  # noqa: PTH112
    one_file = not is_folder and re.fullmatch(r"\.[a-z]{3,4}", suffix) is not None
    if RECTIFIED in kinds:
        if one_file:
            raise InputError(f"{path} is one file, but a rectified pair is several. Name a folder.")
        check_no_other_views(path)
    if one_file:
        suffixes = {_single_kind(path, kinds, map_suffix, many_pairs): suffix}
    else:
        wanted = map_suffix or MAP_SUFFIXES[0]
        suffixes = {
            kind: wanted if wanted in SUFFIXES[kind] else SUFFIXES[kind][0]
            for kind in SUFFIXES
            if kind in (kinds or SUFFIXES.keys() - lacking.keys())
        } | dict.fromkeys(RECTIFIED_FILES if RECTIFIED in kinds else (), ".png")
    for kind in suffixes.keys() & lacking.keys():
        raise InputError(f"The {kind} {lacking[kind]}")
    holds_data = not one_file and holds_source_data(path, inputs)
    results = {kind: end for kind, end in suffixes.items() if kind in SUFFIXES}
    output_list = OutputList(path) if results and (holds_data or RECTIFIED in kinds) else None
    if output_list and holds_data:
        check_only_earlier_outputs(path, results, output_list)
    named = path.stem.lower()
    if one_file and not kinds and named in SUFFIXES.keys() - suffixes.keys():
        log.warning("%s gets the %s. For the %s, add --save %s.", path, *suffixes, named, named)
    depth_filter = depth_filter or DepthFilter()
    return FileSink(path, suffixes, one_file, many_pairs, depth_filter, output_list)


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
