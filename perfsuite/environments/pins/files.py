"""Finds the files that pin a project's packages, and reads those of two sides."""

import configparser
import contextlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import tomllib

from perfsuite.base.files import digest_value
from perfsuite.base.paths import with_slashes
from perfsuite.environments.pins import lock_files, pipenv, setuptools_files
from perfsuite.environments.pins.pin import COMPUTED, OWN_PROJECT, Pin, PinFile, project_name
from perfsuite.environments.pins.pyproject import read_pyproject
from perfsuite.environments.pins.requirements_txt import read_requirements
from perfsuite.environments.side import SideSetup
from perfsuite.errors import UsageError

MAX_BYTES = 64 * 2**20
SECOND_FILE = "file "  # starts the group of a requirements file that is not the main one

_READERS: dict[str, Callable[[PinFile], Iterable[Pin]]] = {
    "pyproject.toml": lambda file: read_pyproject(file, tomllib.loads(file.text())),
    "setup.cfg": setuptools_files.read_setup_cfg,
    "setup.py": setuptools_files.read_setup_py,
    "Pipfile": lambda file: pipenv.read_pipfile(file, tomllib.loads(file.text())),
    "Pipfile.lock": lambda file: pipenv.read_pipfile_lock(file, json.loads(file.text())),
    "uv.lock": lambda file: lock_files.read_uv_lock(file, tomllib.loads(file.text())),
    "poetry.lock": lambda file: lock_files.read_poetry_lock(file, tomllib.loads(file.text())),
    "pdm.lock": lambda file: lock_files.read_pdm_lock(file, tomllib.loads(file.text())),
    "pylock*.toml": lambda file: lock_files.read_pylock(file, tomllib.loads(file.text())),
}
USUAL_FILES = ("*requirements*.txt", "requirements/*.txt", "constraints*.txt", *_READERS)
_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, SyntaxError)

# A matrix's `pins`. None stands for the files that are found.
Listed = Sequence[str] | None


@dataclass(frozen=True)
class Declared:
    """All that one side's files say of its packages."""

    pins: frozenset[Pin] = frozenset()
    files: frozenset[str] = frozenset()  # that could be read whole, from the top of the checkout
    projects: frozenset[str] = frozenset()  # the names of its own packages
    # Whether a package that it does not name is one that it does not install.
    is_complete: bool = False


def read_both(sides: Sequence[SideSetup], lists: Sequence[Listed]) -> list[Declared]:
    """Each side's pins, from the files that either lists. None, where they cannot differ."""
    for name in (name for each in lists[-1:] for name in each or ()):
        if not any(_matching(side.root, name) for side in sides):
            raise UsageError(f"defaults.pins: neither side has the file {name!r}")
    files = [_files(side, lists) for side in sides]
    # Locks are large, so they are read only if something differs.
    locks = [{f.name: _bytes(f) for f in each if _is_lock(f.path)} for each in files]
    found = [
        _read({f: named for f, named in each.items() if not _is_lock(f.path)}) for each in files
    ]
    if found[0].pins == found[1].pins and locks[0] == locks[1]:
        return [Declared(files=each.files | {*own}) for each, own in zip(found, locks, strict=True)]
    return list(map(_read, files))


def read_pins(file: PinFile) -> list[Pin]:
    if (size := file.path.stat().st_size) > MAX_BYTES:
        return [file.unreadable(f"it is over {MAX_BYTES // 2**20} MiB", str(size))]
    try:
        return list((_reader_of(file.path) or read_requirements)(file))
    except (*_MALFORMED, configparser.Error) as error:
        return [file.unreadable(f"{type(error).__name__}: {error}", digest_value(file.text()))]


def _read(files: dict[PinFile, bool]) -> Declared:
    """`files` says of each whether the matrix names it. The project's other folders follow."""
    pins: set[Pin] = set()
    waiting = [(file, _role(file, is_named=is_named)) for file, is_named in files.items()]
    seen = set(files)
    while waiting:
        file, role = waiting.pop()
        for pin in read_pins(file):
            pin = replace(pin, group=pin.group or role.group)
            if pin.name != OWN_PROJECT:
                pins.add(replace(pin, only_limits=pin.only_limits or role.only_limits))
                continue
            paths = (
                path for name in _MANIFESTS for path in _matching(file.root / pin.source, name)
            )
            inner = {replace(file, path=p) for p in paths if p.is_relative_to(file.top)} - seen
            waiting += [(each, pin) for each in sorted(inner, key=lambda each: each.path)]
            seen |= inner
    projects = set()
    for file in (file for file in seen if file.path.name == "pyproject.toml"):
        with contextlib.suppress(*_MALFORMED):
            projects.add(project_name(file.path.parent))
    computed = {pin.file for pin in pins if pin.name == COMPUTED}
    says_something = bool(pins) or any(map(_lists_packages, seen))
    return Declared(
        frozenset(pin for pin in pins if pin.name not in (COMPUTED, *filter(None, projects))),
        frozenset({*(file.name for file in seen), *(pin.file for pin in pins)} - computed),
        frozenset(filter(None, projects)),
        is_complete=says_something and not computed,
    )


def _role(file: PinFile, *, is_named: bool) -> Pin:
    """A pattern for the file's pins, as its name tells whether every environment has them."""
    name = file.path.name
    if name.startswith("constraints"):
        return Pin("", only_limits=True)
    is_main = is_named or name == "requirements.txt" or _reader_of(file.path)
    return Pin("", group="" if is_main else SECOND_FILE + file.name)


def _lists_packages(file: PinFile) -> bool:
    """An empty list says that there are none. A pyproject.toml may only hold tools' settings."""
    if file.path.name not in _MANIFESTS:
        return not file.path.name.startswith("constraints")
    return any(word in file.text() for word in ("[project]", "[tool.poetry", "[options]", "setup("))


def _reader_of(path: Path) -> Callable[[PinFile], Iterable[Pin]] | None:
    return next((reader for name, reader in _READERS.items() if fnmatch(path.name, name)), None)


def _files(side: SideSetup, lists: Sequence[Listed]) -> dict[PinFile, bool]:
    found = []
    if None in lists:
        found = [
            p for f in side.project_folders for name in USUAL_FILES for p in _matching(f, name)
        ]
    named = [path for each in lists for name in each or () for path in _matching(side.root, name)]
    return {PinFile(path, side.root, side.top): path in named for path in (*named, *found)}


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
