"""A folder of arrays, images or sounds, with its sub-folders."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from perfsuite.base.files import is_lfs_pointer
from perfsuite.errors import CaseError
from perfsuite.sdk.samples.lines import Readers

ARRAYS, IMAGES, SOUNDS = "arrays", "images", "sounds"
SUFFIXES = {
    ARRAYS: (".npy", ".npz"),
    IMAGES: (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm"),
    SOUNDS: (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aiff"),
}
_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
_MOST_NAMED = 3


class MediaFile(str):
    """The path of an image or a sound, which must not be taken for a text."""

    @property
    def kind(self) -> str:
        return _KINDS[Path(self).suffix.lower()]


def readers(folder: Path) -> Readers:
    """Read the kind of file that the folder has most of."""
    kind = _main_kind(folder)
    for path in _files(folder):
        if _KINDS.get(path.suffix.lower()) == kind:
            yield _name(path, folder), partial(_read, path)


def left_out(folder: Path) -> str | None:
    """Name the files that are not samples, if there are any."""
    kind = _main_kind(folder)
    others = (each for each in _files(folder) if _KINDS.get(each.suffix.lower()) != kind)
    names = [_name(each, folder) for each in itertools.islice(others, _MOST_NAMED)]
    rest = sum(1 for _ in others)
    more = f" and {rest:,} more" if rest else ""
    return f"{', '.join(names)}{more}" if names else None


def read_array(path: Path) -> Any:
    import numpy as np

    try:
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise CaseError(f"{path} is not a readable .npy file: {error}") from error


def read_arrays(path: Path) -> dict[str, Any]:
    import numpy as np

    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception as error:  # numpy's, zipfile's or zlib's
        raise CaseError(f"{path} is not a readable .npz file: {error}") from error


def require_content(path: Path) -> None:
    if is_lfs_pointer(path):
        raise CaseError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")


def _read(path: Path) -> Any:
    require_content(path)
    read = {".npy": read_array, ".npz": read_arrays}.get(path.suffix.lower(), MediaFile)
    return read(path)


def _main_kind(folder: Path) -> str:
    counts = Counter(_KINDS.get(path.suffix.lower()) for path in _files(folder))
    return max(SUFFIXES, key=counts.__getitem__)


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Go through links too, as a dataset is often put together from them, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    # macOS leaves a hidden twin of each file on other systems' disks.
    names = (each.name for each in folder.iterdir() if not each.name.startswith("."))
    for name in sorted(names, key=_by_number):
        path = folder / name
        yield from _files(path, above | {real}) if path.is_dir() else [path]


def _name(path: Path, folder: Path) -> str:
    return os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")


def _by_number(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", name))]
