"""Lends a checkout the files that git ignores, such as weights and generated code."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from perfsuite.base.onnx_files import with_external_data
from perfsuite.environments.export import SUBMODULE_MODE, link_target
from perfsuite.environments.git import list_paths

_NEVER_NEEDED = re.compile(r"__pycache__|node_modules|\.git|.*\.(egg-info|pyc|o|a)")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib)")
# Made from git's tags, so from no file.
_VERSION_STUB = re.compile(r"_*version_*\.py")
_NATIVE_SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hip|inl|m|mm|S|s|asm|pyx|pxd|pxi|rs|go|zig|f|f90|cmake|mk)"
    r"|CMakeLists\.txt|(GNUm|M|m)akefile|meson\.build|setup\.py|Cargo\.(toml|lock)|BUILD(\.bazel)?"
)
_TEMPLATE = re.compile(r".*\.(in|i|proto|fbs|thrift|capnp|j2|jinja2?|mako|tmpl|tpl|template)")
_SCRIPT = re.compile(r".*\.(py|sh|mk|cmake)|Makefile|CMakeLists\.txt")


class IgnoredFiles:
    """Data is linked. Code is copied, so that it counts as the side's own.

    A file that may be made from one that has changed is withheld: it would bring the change to
    both sides.
    """

    def __init__(self, working_tree: Path, top: Path, changed: Sequence[str], matrix: str) -> None:
        """`changed` is what differs between the two trees, and `matrix` the checkout's text."""
        self._working_tree = working_tree
        self._top = top
        self._changed = [Path(name) for name in changed]
        self._by_stem = {path.with_suffix(""): path for path in self._changed}
        self._matrix = matrix
        self.withheld: dict[str, str] = {}

    def lend(self, *, is_built: bool) -> list[str]:
        """Returns what was lent. A folder that the build has made is left as it is."""
        lent = [
            str(name)
            for name in self._listed(Path())
            if not (is_built and os.path.lexists(self._top / name)) and self._lend(name)
        ]
        if lent:
            self._copy_external_data()
        return lent

    def _listed(self, folder: Path) -> list[Path]:
        repository = self._working_tree / folder
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        names = [folder / name for name in list_paths(repository, *listing)]
        for entry in list_paths(repository, "ls-files", "-z", "--stage"):
            inner = folder / entry.partition("\t")[2]
            if entry.startswith(SUBMODULE_MODE) and (self._working_tree / inner / ".git").exists():
                names += self._listed(inner)
        return [name for name in names if all(map(self._is_wanted, (name, *name.parents[:-1])))]

    def _is_wanted(self, name: Path) -> bool:
        """Hidden folders are tools' caches, unless the matrix names one."""
        is_tracked = (self._top / name).is_dir() and not (self._top / name).is_symlink()
        return is_tracked or not name.name.startswith(".") or f"{name.name}/" in self._matrix

    def _lend(self, name: Path) -> bool:
        source, target = self._working_tree / name, self._top / name
        inside = target.parent.resolve().is_relative_to(self._top)
        if not inside or self._top.is_relative_to(source) or _is_never_needed(source):
            return False
        is_folder = source.is_dir() and not source.is_symlink()
        if os.path.lexists(target) and not (is_folder and target.is_dir()):
            return False
        if origin := self._changed_origin(name):
            self.withheld[str(name)] = str(origin)
            return False
        if is_folder and (target.exists() or _holds_code(source)):
            lent = [self._lend(name / each.name) for each in sorted(source.iterdir())]
            return any(lent)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(link_target(name, source.readlink(), self._top, self._working_tree))
        elif _is_code(source):
            shutil.copy2(source, target)
        else:
            target.symlink_to(source)
        return True

    def _changed_origin(self, name: Path) -> Path | None:
        """A changed file from which this one may be made."""
        if _VERSION_STUB.fullmatch(name.name):
            return None
        if name in self._by_stem:
            return self._by_stem[name]  # model.onnx.dvc, kernel.py.in
        if name.suffix == ".py":
            return next((path for path in self._changed if self._may_generate(path, name)), None)
        if _is_code(self._working_tree / name):
            return next(filter(self._is_native_source, self._changed), None)
        return None

    def _may_generate(self, changed: Path, module: Path) -> bool:
        path = self._working_tree / changed
        if _SCRIPT.fullmatch(path.name) and path.is_file():
            return os.fsencode(module.name) in path.read_bytes()
        return bool(_TEMPLATE.fullmatch(path.name)) and "requirements" not in str(changed)

    def _is_native_source(self, changed: Path) -> bool:
        is_submodule = (self._working_tree / changed).is_dir()
        return is_submodule or bool(_NATIVE_SOURCE.fullmatch(changed.name))

    def _copy_external_data(self) -> None:
        """ONNX's readers refuse a symbolic link, and a hard one spoils the user's file too."""
        for model in list(self._top.rglob("*.onnx")):
            if not (model.is_file() and model.stat().st_size):
                continue
            for file in with_external_data(model)[1:]:
                within = Path(os.path.normpath(file))
                if within.is_relative_to(self._top):
                    self._make_real(within.relative_to(self._top))

    def _make_real(self, name: Path) -> None:
        for step in (self._top / part for part in (*reversed(name.parents[:-1]), name)):
            if step.is_symlink():
                source = step.resolve()
                step.unlink()
                if source.is_dir():
                    step.mkdir()
                    for each in source.iterdir():
                        (step / each.name).symlink_to(each)
                else:
                    shutil.copyfile(source, step)


def _is_never_needed(path: Path) -> bool:
    is_environment = any(os.path.lexists(path / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)
    return is_environment or bool(_NEVER_NEEDED.fullmatch(path.name))


def _holds_code(folder: Path) -> bool:
    return any(map(_is_code, folder.rglob("*")))


def _is_code(path: Path) -> bool:
    if path.suffix == ".py" or _LIBRARY.fullmatch(path.name):
        return path.is_file()
    return not path.suffix and path.is_file() and os.access(path, os.X_OK)  # a program
