"""Refusing an output folder in which results would replace or hide the user's own data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from edgestereo.errors import OutputError
from edgestereo.formats.maps import MAP_SUFFIXES
from edgestereo.formats.output_list import OutputList
from edgestereo.formats.pair_names import SIDES
from edgestereo.formats.pairs import holds_pairs, list_folder
from edgestereo.formats.recording import CARD_NAME

RECTIFIED_FILES = (*SIDES, "guides")


def holds_source_data(folder: Path, inputs: Iterable[Path]) -> bool:
    """Return whether the folder holds pairs, a recording, or one of the inputs."""
    places = {place.resolve() for each in inputs for place in (each, each.parent)}
    return folder.resolve() in places or (folder / CARD_NAME).exists() or holds_pairs(folder)


def check_no_other_views(folder: Path) -> None:
    """Refuse a folder with views, unless they are the rectified ones of an earlier run."""
    *views, guides = (
        (folder / name).exists() or (folder / f"{name}.png").exists() for name in RECTIFIED_FILES
    )
    if not guides and (any(views) or holds_pairs(folder)):
        raise OutputError(
            f"{folder} holds other views, which the rectified ones would replace or hide. Choose "
            "another output folder."
        )


def check_only_earlier_outputs(
    folder: Path, suffixes: Mapping[str, str], earlier: OutputList
) -> None:
    """Refuse a folder that has files of these kinds, unless an earlier run wrote them."""
    for kind, suffix in suffixes.items():
        # A disparity of any format is ground truth, which one of another format would hide.
        is_disparity = kind == "disparity"
        for path in _files_of_kind(folder, kind, MAP_SUFFIXES if is_disparity else [suffix]):
            if path not in earlier:
                owner = "ground truth for `eval` and `train`" if is_disparity else "your own data"
                raise OutputError(
                    f"{path} may be {owner}, which the output would replace. Choose another "
                    "output folder, or move it away."
                )


def _files_of_kind(folder: Path, kind: str, suffixes: Sequence[str]) -> Iterator[Path]:
    for entry in list_folder(folder) if folder.is_dir() else ():
        if entry.stem.lower() == kind:
            paths = entry.rglob("[!.]*") if entry.is_dir() else [entry]
            yield from (each for each in paths if each.suffix.lower() in suffixes)
