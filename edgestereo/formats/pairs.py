"""Finding stereo pairs on disk."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from edgestereo.errors import InputError
from edgestereo.formats.arrays import Array, size_of
from edgestereo.formats.images import IMAGE_SUFFIXES, read_image, read_views

Layout = Literal["side-by-side", "top-bottom"]
_SIDES = ("left", "right")
_MISSING_SHOWN = 3
_Name = TypeVar("_Name", str, Path)


class PairFiles(NamedTuple):
    name: str
    left: Path
    right: Path | None  # None where `left` holds both views
    swapped: bool = False

    def read_images(self) -> Sequence[Array]:
        """Read the one or two files as they are stored."""
        return read_views(self.left, self.right) if self.right else [read_image(self.left)]

    def read(self) -> tuple[Array, Array]:
        """Read the left and the right view. A single file holds them side by side."""
        images = self.read_images()
        first, second = images if self.right else split_views(images[0], "side-by-side")
        return (second, first) if self.swapped else (first, second)


def split_views(image: Array, layout: Layout) -> tuple[Array, Array]:
    """Cut an image that holds both views in two, with no copy."""
    axis, side = (1, "width") if layout == "side-by-side" else (0, "height")
    half, odd = divmod(image.shape[axis], 2)
    if odd:
        raise InputError(
            f"A {size_of(image)} image has an odd {side}, so it cannot be two views {layout}. "
            "Give the right view too, or check --layout and a camera's --capture-size."
        )
    return (image[:, :half], image[:, half:]) if axis else (image[:half], image[half:])


def find_pairs(
    first: Path, second: Path | None = None, *, swap: bool = False, lone: list[str] | None = None
) -> list[PairFiles]:
    """List the pairs in two files, two folders, a pair folder or one image, in natural order.

    A view with no partner is an error. If `lone` is given, the message is appended to it instead.
    """
    if not first.is_dir():
        return [PairFiles(first.stem, first, second, swap)]
    entries = list_folder(first)
    folders = {entry.name.lower(): entry for entry in entries if entry.is_dir()}
    if second is not None:
        left, right = _by_stem(first), _by_stem(second)
    elif all(side in folders for side in _SIDES):
        left, right = (_by_stem(folders[side]) for side in _SIDES)
    else:
        left, right = (_by_prefix(entries, side) for side in _SIDES)
    _check_partners(left, right, first, lone)
    return [
        PairFiles(name, left[name], right[name], swap)
        for name in _naturally_sorted(left.keys() & right.keys())
    ]


def _naturally_sorted(names: Iterable[_Name]) -> list[_Name]:
    # It is slow to load, and a single pair has no use for it.
    from natsort import natsorted

    return natsorted(names)


def list_folder(folder: Path) -> list[Path]:
    """List a folder in natural order, without hidden files such as macOS's `._` files."""
    try:
        return _naturally_sorted(
            entry for entry in folder.iterdir() if not entry.name.startswith(".")
        )
    except OSError as cause:
        raise InputError(f"Cannot list {folder}: {cause.strerror}. Check the path.") from cause


def _by_stem(folder: Path) -> dict[str, Path]:
    return _images_by_name((entry.stem, entry) for entry in list_folder(folder))


def _by_prefix(entries: list[Path], side: str) -> dict[str, Path]:
    prefix = re.compile(rf"{side}[-_. ]*", re.IGNORECASE)
    return _images_by_name(
        (entry.stem[match.end() :] or "pair", entry)
        for entry in entries
        if (match := prefix.match(entry.stem))
    )


def _images_by_name(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    images: dict[str, Path] = {}
    for name, path in named:
        if path.suffix.lower() in IMAGE_SUFFIXES and images.setdefault(name, path) != path:
            raise InputError(f"{images[name]} and {path} are both pair {name}. Rename one.")
    return images


def _check_partners(
    left: dict[str, Path], right: dict[str, Path], folder: Path, lone: list[str] | None
) -> None:
    if not left and not right:
        raise InputError(
            f"{folder} holds no pairs. It needs left/ and right/ folders with the same file "
            "names, or files named like left01.png and right01.png."
        )
    alone = _naturally_sorted((left | right)[name] for name in left.keys() ^ right.keys())
    if lone is not None:
        lone += [f"The other view is missing for {path}." for path in alone]
    elif alone:
        shown = ", ".join(str(path) for path in alone[:_MISSING_SHOWN])
        more = f" and {len(alone) - _MISSING_SHOWN} more" if len(alone) > _MISSING_SHOWN else ""
        raise InputError(
            f"The other view is missing for {shown}{more}. Add it under the same name, "
            "or move the single view away."
        )
