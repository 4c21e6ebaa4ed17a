"""Finds the files that pin a project's packages, and reads those of two sides."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import tomllib

from perfsuite.base.files import digest_value
from perfsuite.base.paths import with_slashes
from perfsuite.environments.environment import Side
from perfsuite.environments.pins import lock_files
from perfsuite.environments.pins.pin import Pin, PinFile
from perfsuite.environments.pins.pyproject import read_pyproject
from perfsuite.environments.pins.requirements_txt import read_requirements
from perfsuite.errors import UsageError

MAX_BYTES = 64 * 2**20

_TOML_READERS = {
    "pyproject.toml": read_pyproject,
    "uv.lock": lock_files.read_uv_lock,
    "poetry.lock": lock_files.read_poetry_lock,
    "pylock*.toml": lock_files.read_pylock,
}
_USUAL = ("*requirements*.txt", "requirements/*.txt", "constraints*.txt", *_TOML_READERS)

# A matrix's `pins`. None stands for the files that are found.
Listed = Sequence[str] | None


def read_both(sides: Sequence[Side], lists: Sequence[Listed]) -> list[set[Pin]]:
    """Each side's pins, from the files that either lists. Nothing, where they cannot differ."""
    files = [_files(side, lists) for side in sides]
    for name in (name for each in lists[-1:] for name in each or ()):
        if not any(_matching(side.root, name) for side in sides):
            raise UsageError(f"defaults.pins: neither side has the file {name!r}")
    locks = [{f.name: _bytes(f) for f in each if _is_lock(f.path)} for each in files]
    pins = [{pin for f in each if not _is_lock(f.path) for pin in read_pins(f)} for each in files]
    if pins[0] == pins[1] and locks[0] == locks[1]:
        return [set(), set()]
    locked = [{pin for f in each if _is_lock(f.path) for pin in read_pins(f)} for each in files]
    return [one | other for one, other in zip(locked, pins, strict=True)]


def read_pins(file: PinFile) -> list[Pin]:
    if (size := file.path.stat().st_size) > MAX_BYTES:
        return [file.unreadable(f"it is over {MAX_BYTES // 2**20} MiB", str(size))]
    reader = next((r for name, r in _TOML_READERS.items() if fnmatch(file.path.name, name)), None)
    if reader is None:
        return read_requirements(file)
    try:
        return list(reader(file, tomllib.loads(file.text())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        return [file.unreadable(f"{type(error).__name__}: {error}", digest_value(file.text()))]


def _files(side: Side, lists: Sequence[Listed]) -> list[PinFile]:
    top = side.checkout if side.checkout and side.root.is_relative_to(side.checkout) else side.root
    paths = [path for each in lists for name in each or () for path in _matching(side.root, name)]
    if None in lists:
        folders = (each for each in (side.root, *side.root.parents) if each.is_relative_to(top))
        paths += [path for folder in folders for name in _USUAL for path in _matching(folder, name)]
    return [PinFile(path, side.root, top) for path in dict.fromkeys(paths)]


def _matching(folder: Path, written: str) -> list[Path]:
    name = with_slashes(written)
    is_pattern = "*" in name and not name.startswith("/")
    found = sorted(folder.glob(name)) if is_pattern else [folder / name]
    return [Path(os.path.normpath(path)) for path in found if path.is_file()]


def _is_lock(path: Path) -> bool:
    return path.suffix == ".lock" or fnmatch(path.name, "pylock*.toml")


def _bytes(file: PinFile) -> bytes:
    with file.path.open("rb") as stream:
        return stream.read(MAX_BYTES + 1)
