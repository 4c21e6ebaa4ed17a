"""Lends a checkout the files that git ignores, such as weights and generated code."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from perfsuite.environments.export import SUBMODULE_MODE, link_target
from perfsuite.environments.file_kinds import is_bystander, is_never_needed
from perfsuite.environments.git import ask_git, list_paths
from perfsuite.environments.lending import Lender, copy_file
from perfsuite.environments.side import Loan

MOST_FILES = 20_000  # in one folder that is lent, as each of them is copied or linked
_MOST_ENTRIES_OF_A_MIXED_FOLDER = 50

_OBJECT_SUFFIXES = (".o", ".a")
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
    """Code that may be made from a changed file is withheld, or both sides would get the change."""

    def __init__(
        self, working_tree: Path, top: Path, changed: Sequence[str], matrix: str, lender: Lender
    ) -> None:
        """`changed` is what differs between the two trees, and `matrix` the checkout's text."""
        self._working_tree = working_tree
        self._top = top
        self._changed = [Path(name) for name in changed]
        self._by_stem = {Path(n).with_suffix(""): Path(n) for n in changed if not is_bystander(n)}
        self._matrix = matrix
        self._lender = lender
        self._loan = Loan()
        self._is_named = cache(self._look_for_name)

    def lend(self, *, is_built: bool) -> Loan:
        """A folder that the build has made is left as it is."""
        names = self._listed(Path())
        folders = set(names)
        for name in names:
            is_made = is_built and os.path.lexists(self._top / name)
            if not is_made and folders.isdisjoint(name.parents):
                self._lend_whole(name, name)
        self._lender.unlink_external_data(self._top)
        return self._loan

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
        """Hidden folders are tools' caches, unless the matrix or the project's code names one."""
        source = self._working_tree / name
        if self._is_useless(source):
            return False
        if not (name.name.startswith(".") and source.is_dir()) or (self._top / name).is_dir():
            return True
        return self._is_named(name.name)

    def _look_for_name(self, folder: str) -> bool:
        quoted = f"""["'/]{re.escape(folder)}["'/]"""
        in_code = ask_git(self._top, "grep", "--untracked", "-qE", quoted, "--", "*.py")
        return in_code is not None or f"{folder}/" in self._matrix

    def _is_useless(self, source: Path) -> bool:
        is_ours = source == self._lender.cache
        return is_ours or source.suffix in _OBJECT_SUFFIXES or is_never_needed(source)

    def _lend_whole(self, name: Path, outermost: Path) -> None:
        """A part of a dataset would be another job, so a folder is lent whole or not at all."""
        inside = list(itertools.islice(self._walk(name), MOST_FILES + 1))
        if len(inside) <= MOST_FILES:
            for entry in inside:
                self._lend(entry, outermost)
            return
        entries = list((self._working_tree / name).iterdir())
        if len(entries) > _MOST_ENTRIES_OF_A_MIXED_FOLDER:
            self._loan.too_large.append(str(name))
            return
        for entry in sorted(entries):  # such as a model beside a dataset
            self._lend_whole(name / entry.name, outermost)

    def _walk(self, name: Path) -> Iterator[Path]:
        source = self._working_tree / name
        if self._is_useless(source):
            return
        yield name
        if source.is_dir() and not source.is_symlink() and os.access(source, os.R_OK):
            for entry in source.iterdir():
                yield from self._walk(name / entry.name)

    def _lend(self, name: Path, outermost: Path) -> None:
        source, target = self._working_tree / name, self._top / name
        folder = next(filter(os.path.lexists, target.parents))
        if os.path.lexists(target) or not folder.is_dir():
            return
        if not folder.resolve().is_relative_to(self._top):
            return
        if _is_code(source) and (origin := self._changed_origin(name)):
            self._loan.withheld[str(name)] = str(origin)
        elif source.is_symlink():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(link_target(name, source.readlink(), self._top, self._working_tree))
            self._note_data_behind(name, outermost)
        elif source.is_dir():
            target.mkdir(parents=True)
        elif _is_code(source):
            copy_file(source, target)  # so that it counts as the side's own
        elif source.is_file():
            self._lender.lend(source, target)
            self._loan.data[str(name)] = str(outermost)

    def _note_data_behind(self, link: Path, outermost: Path) -> None:
        """Weights are often kept on another disk, and both sides then read them there."""
        source = self._working_tree / link
        if not source.resolve().is_relative_to(self._working_tree):
            paths = itertools.islice(source.rglob("*"), MOST_FILES) if source.is_dir() else [source]
            for path in filter(Path.is_file, paths):
                self._loan.data[str(path.relative_to(self._working_tree))] = str(outermost)

    def _changed_origin(self, name: Path) -> Path | None:
        """A changed file from which this code may be made."""
        if _VERSION_STUB.fullmatch(name.name):
            return None
        if name in self._by_stem:
            return self._by_stem[name]  # kernel.py.in
        if name.suffix == ".py":
            return next((path for path in self._changed if self._may_generate(path, name)), None)
        return next(filter(self._is_native_source, self._changed), None)

    def _may_generate(self, changed: Path, module: Path) -> bool:
        path = self._working_tree / changed
        if _SCRIPT.fullmatch(path.name) and path.is_file():
            return os.fsencode(module.name) in path.read_bytes()
        return bool(_TEMPLATE.fullmatch(path.name)) and "requirements" not in str(changed)

    def _is_native_source(self, changed: Path) -> bool:
        is_submodule = (self._working_tree / changed).is_dir()
        return is_submodule or bool(_NATIVE_SOURCE.fullmatch(changed.name))


def _is_code(path: Path) -> bool:
    if path.suffix == ".py" or _LIBRARY.fullmatch(path.name):
        return path.is_file()
    return not path.suffix and path.is_file() and os.access(path, os.X_OK)  # a program
