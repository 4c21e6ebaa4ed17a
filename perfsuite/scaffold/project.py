"""How a project installs itself, and for which Python."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from perfsuite.base.log import log
from perfsuite.base.text import decode_text

_OLDEST_FOR_WORKERS = 10
_NEWEST_TRIED = 20


@dataclass(frozen=True)
class Project:
    folder: Path
    installer: str  # "uv", "poetry" or "pip"
    python: str
    # Only for pip:
    has_requirements: bool = False
    is_a_package: bool = False
    lists_dependencies: bool = False  # in a pyproject.toml that builds nothing


def describe_project(root: Path, top: Path) -> Project:
    """The nearest one from the matrix's folder up. A uv workspace's lock serves its members."""
    folders = [each for each in (root, *root.parents) if each.is_relative_to(top)]
    marks = ("pyproject.toml", "setup.py", "requirements.txt")
    folder = next((f for f in folders if any((f / name).is_file() for name in marks)), root)
    pyproject = _read_pyproject(folder)
    tools, python = pyproject.get("tool", {}), _python(folders, pyproject)
    if pyproject and any((each / "uv.lock").is_file() for each in folders):
        return Project(folder, "uv", python)
    if "poetry" in tools or (folder / "poetry.lock").is_file():
        return Project(folder, "poetry", python)
    if "uv" in tools and "project" in pyproject:
        return Project(folder, "uv", python)
    is_a_package = "build-system" in pyproject or (folder / "setup.py").is_file()
    return Project(
        *(folder, "pip", python),
        has_requirements=(folder / "requirements.txt").is_file(),
        is_a_package=is_a_package,
        lists_dependencies=not is_a_package and "dependencies" in pyproject.get("project", {}),
    )


def _read_pyproject(folder: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(folder / "pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        log.warning(f"the workflow does not install pyproject.toml, which is not valid: {error}")
        return {}


def _python(folders: list[Path], pyproject: dict[str, Any]) -> str:
    """The one that the project names or has, or else the nearest to this one that it allows."""
    files = (
        folder / name for folder in folders for name in (".python-version", ".venv/pyvenv.cfg")
    )
    named = (re.search(r"(?m)^(?:version\w* = |cpython.)?3\.(\d+)", _text(each)) for each in files)
    if found := next(filter(None, named), None):
        minor = int(found[1])
    else:
        allowed, own = _allowed_pythons(pyproject), sys.version_info.minor
        nearest = sorted(range(_NEWEST_TRIED), key=lambda minor: abs(minor - own))
        minor = next((n for n in nearest if f"3.{n}.99" in allowed or f"3.{n}" in allowed), own)
    if minor < _OLDEST_FOR_WORKERS:
        log.warning(f"the workflow uses Python 3.10, as workers cannot run on 3.{minor}")
    return f"3.{max(minor, _OLDEST_FOR_WORKERS)}"


def _allowed_pythons(pyproject: dict[str, Any]) -> SpecifierSet:
    poetrys = pyproject.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python", "")
    written = pyproject.get("project", {}).get("requires-python") or poetrys
    try:
        return SpecifierSet(re.sub(r"^~(\d+\.\d+)$", r"==\1.*", str(written).replace("^", ">=")))
    except InvalidSpecifier:
        return SpecifierSet()


def _text(path: Path) -> str:
    return decode_text(path.read_bytes()) if path.is_file() else ""
